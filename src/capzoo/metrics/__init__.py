"""Caption metrics that equal pycocoevalcap's. Only `torchmetric` loads torch."""
