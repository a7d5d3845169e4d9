"""Flux.2 Klein a few channels wide, with random weights, saved in the hub's layout."""

import torch
from diffusers import AutoencoderKLFlux2, FlowMatchEulerDiscreteScheduler, Flux2KleinPipeline, Flux2Transformer2DModel
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3ForCausalLM

TEXT_WIDTH = 8


def save_flux_klein(directory):
    torch.manual_seed(0)
    vocabulary = {token: index for index, token in enumerate(["<|endoftext|>", *sorted(ByteLevel.alphabet())])}
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=[], chat_template="{{ messages[0].content }}")
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 4}
    text_config = Qwen3Config(  # the pipeline reads layers 9, 18 and 27
        vocab_size=len(vocabulary), hidden_size=TEXT_WIDTH, intermediate_size=4, num_hidden_layers=27, **heads
    )
    transformer = Flux2Transformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=3 * TEXT_WIDTH,
        timestep_guidance_channels=32,
        axes_dims_rope=(4, 4, 4, 4),
        guidance_embeds=False,
    )
    vae = AutoencoderKLFlux2(block_out_channels=(8,) * 4, layers_per_block=1, latent_channels=4, norm_num_groups=2)
    vae.bn.running_mean.normal_(0, 0.1)
    vae.bn.running_var.uniform_(0.02, 0.2)
    scheduler = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    Flux2KleinPipeline(scheduler, vae, Qwen3ForCausalLM(text_config), tokenizer, transformer).save_pretrained(directory)
    return directory
