"""The object stage: it relights each vehicle, person, signal and sign after the scene model."""
