"""The corruptions of ImageNet-C and CIFAR-C (Hendrycks and Dietterich, ICLR 2019), in the order of the tables."""

FAMILIES: dict[str, tuple[str, ...]] = {
    "Noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "Blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "Weather": ("snow", "frost", "fog", "brightness"),
    "Digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
}
CORRUPTIONS = tuple(name for family in FAMILIES.values() for name in family)
EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")  # For tuning: never part of `all`.
SEVERITIES = (1, 2, 3, 4, 5)
