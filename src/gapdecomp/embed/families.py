"""How each family of transformers models makes one vector of an image, after its authors."""

from __future__ import annotations

from typing import Any

from gapdecomp.errors import ModelError

PROJECTION = "projection"
POOLER = "pooler"
CLASS_TOKEN = "class token"
PROJECTED_CLASS_TOKEN = "projected class token"
UNMASKED_CLASS_TOKEN = "class token, with no patch masked"
MEAN = "mean of patches"
NORMALISED_MEAN = "normalised mean of patches"

_FAMILIES = {
    PROJECTION: (
        *("clip", "siglip", "siglip2", "metaclip_2", "chinese_clip", "altclip", "align", "aimv2"),
        *("blip", "clipseg", "groupvit", "owlvit", "owlv2", "tipsv2", "vision-text-dual-encoder"),
    ),
    # What the library calls pooler_output is the authors' own vector.
    POOLER: (
        *("dinov2", "dinov2_with_registers", "dinov3_vit", "dinov3_convnext", "pixio", "sapiens2"),
        *("vit", "beit", "data2vec-vision", "hiera", "levit", "swin", "swinv2", "donut-swin"),
        *("dinat", "focalnet", "resnet", "regnet", "bit", "convnext", "convnextv2"),
        *("efficientnet", "mobilenet_v1", "mobilenet_v2", "mobilevit", "mobilevitv2"),
        *("clip_vision_model", "siglip_vision_model", "siglip2_vision_model", "mlcd"),
        *("chinese_clip_vision_model", "aimv2_vision_model", "tipsv2_vision_model"),
        *("mlcd_vision_model", "timm_wrapper"),
    ),
    CLASS_TOKEN: ("deit", "vit_msn", "pvt"),
    PROJECTED_CLASS_TOKEN: ("flava",),
    UNMASKED_CLASS_TOKEN: ("vit_mae",),  # as in the authors' linear probe
    MEAN: ("ijepa", "pvt_v2", "segformer"),
}
POOLING = {family: pooling for pooling, families in _FAMILIES.items() for family in families}
# What the library must be told, since by default it masks the one and does not pool the other.
LOADING: dict[str, dict[str, Any]] = {
    "vit_mae": {"mask_ratio": 0.0},
    "data2vec-vision": {"add_pooling_layer": True},
}
# A checkpoint may lack the pooler. Where that is a layer norm, its authors start from a plain one.
_WITHOUT_POOLER = {
    "vit": CLASS_TOKEN,
    "deit": CLASS_TOKEN,
    "beit": NORMALISED_MEAN,
    "data2vec-vision": NORMALISED_MEAN,
    "hiera": NORMALISED_MEAN,
}


def check_known(family: str, name: str) -> None:
    if family not in POOLING:
        raise ModelError(
            f"{name} is of the family {family!r}, whose way of pooling an image into one vector "
            "is unknown here, and a guess could give wrong vectors that look right. Use a family "
            "that the manual lists, such as CLIP, SigLIP or DINOv2; or make the vectors yourself "
            "and open them with embed.load."
        )


def pooling_of(family: str, has_pooler: bool) -> str | None:
    """None if the family cannot do without the pooler that its checkpoint lacks."""
    return POOLING[family] if has_pooler else _WITHOUT_POOLER.get(family)


def is_implied(pooling: str, module: Any) -> bool:
    """Whether a store that names no pooling holds this one: the pooler, else the first token."""
    if pooling == CLASS_TOKEN:
        return getattr(module, "pooler", None) is None
    return pooling in (PROJECTION, POOLER) and not added_weights(module)


def added_weights(module: Any) -> list[Any]:
    """Those of a pooler that only ``LOADING`` brings in."""
    asked = "add_pooling_layer" in LOADING.get(module.config.model_type, {})
    return list(module.pooler.parameters()) if asked and module.pooler is not None else []


def image_vectors(module: Any, pooling: str, batch: dict[str, Any]) -> Any:
    import torch

    if pooling in (PROJECTION, PROJECTED_CLASS_TOKEN):
        return projected(module.get_image_features(**batch), pooling)
    if pooling == UNMASKED_CLASS_TOKEN:
        batch = {**batch, "noise": _in_order(module, batch["pixel_values"])}
    out = module(**batch)
    if pooling == POOLER:
        if out.pooler_output is None:
            raise ModelError(
                f"This {module.config.model_type} model was saved without the head that pools an "
                "image into one vector. Use a checkpoint that has it."
            )
        return out.pooler_output.flatten(1)
    states = out.last_hidden_state
    if pooling in (CLASS_TOKEN, UNMASKED_CLASS_TOKEN):
        return states[:, 0]
    if pooling == MEAN:  # of a grid after the channels, or of a sequence before them
        return states.mean(dim=(2, 3)) if states.ndim == 4 else states.mean(dim=1)
    patches = states if module.config.model_type == "hiera" else states[:, 1:]
    return torch.nn.functional.layer_norm(
        patches.mean(dim=1), states.shape[-1:], eps=module.config.layer_norm_eps
    )


def projected(features: Any, pooling: str) -> Any:
    """The vectors in what ``get_image_features`` or ``get_text_features`` returns."""
    vectors = getattr(features, "pooler_output", features)
    return vectors[:, 0] if pooling == PROJECTED_CLASS_TOKEN else vectors


def _in_order(module: Any, pixels: Any) -> Any:
    """ViT-MAE orders its patches by noise, even if it masks none. This noise is in order."""
    import torch

    count = module.embeddings.patch_embeddings.num_patches
    return torch.arange(count, device=pixels.device).float().expand(len(pixels), -1)
