"""Stable Diffusion and Marigold a few channels wide, with random weights, saved in the hub's layout."""

import json

import torch
from diffusers import AutoencoderKL, DDIMScheduler, MarigoldIntrinsicsPipeline, PNDMScheduler, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}


def make_vae():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    return AutoencoderKL(block_out_channels=[8] * 4, norm_num_groups=2, scaling_factor=2.5, **blocks)


def make_unet(width, inputs=4, outputs=4):
    return UNet2DConditionModel(
        in_channels=inputs,
        out_channels=outputs,
        block_out_channels=[32, 32],
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=width,
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
    )


def save_stable_diffusion(directory, prediction="v_prediction", width=24, seed=0):
    torch.manual_seed(seed)
    scheduler = PNDMScheduler(prediction_type=prediction, **BETAS)
    for name, part in {"vae": make_vae(), "unet": make_unet(width), "scheduler": scheduler}.items():
        part.save_pretrained(directory / name)
    return directory


def save_marigold(directory, space="srgb", names=("material", "albedo")):
    torch.manual_seed(0)
    directory.mkdir(parents=True)
    (directory / "vocab.json").write_text(json.dumps({"<|startoftext|>": 0, "<|endoftext|>": 1}))
    (directory / "merges.txt").write_text("#version: 0.2\n")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    MarigoldIntrinsicsPipeline(
        make_unet(16, 4 + 4 * len(names), 4 * len(names)),
        make_vae(),
        DDIMScheduler(prediction_type="v_prediction", timestep_spacing="trailing", clip_sample=False, **BETAS),
        CLIPTextModel(CLIPTextConfig(vocab_size=4, bos_token_id=0, eos_token_id=1, **sizes)),
        CLIPTokenizer.from_pretrained(directory, model_max_length=77),
        prediction_type="intrinsics",
        target_properties={"target_names": list(names)} | {name: {"prediction_space": space} for name in names},
        default_denoising_steps=2,
        default_processing_resolution=64,
    ).save_pretrained(directory)
    return directory
