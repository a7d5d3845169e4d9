"""One thin module per command. They import torch only once there is work to do."""
