"""The segmentation loss, for labels that allow one class, several, or none."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from warnav_perception.labels import l5
from warnav_perception.training.label_encoding import UNLABELED, LabelEncoder

# Pedestrians are under 1% of the pixels, and missing one is the worst error.
CLASS_WEIGHTS = dict(zip(l5.NAMES, (1.0, 1.0, 1.3, 3.0, 1.4), strict=True))
DICE_WEIGHT, DICE_SMOOTHING = 0.5, 50  # the smoothing is in pixels
RISK_WEIGHT = 0.3
FALSE_FREE_COST = 3.0  # of a hazard predicted as ground, relative to the reverse
FIRST_CANDIDATE_PRIOR = 0.5  # logit
TEACHER_SHARPENING = 1.5  # a factor on its logits
PSEUDO_LABEL_WEIGHT = 0.7  # of a pixel that only the teacher labels
FALSE_POSITIVE_WEIGHT = 0.05
FALSE_POSITIVE_PIXELS, FALSE_POSITIVE_MARGIN = 8, 8  # in pixels of the targets
EXCLUDED_LOGIT = -1e4


class SegmentationLoss(nn.Module):
    """Cross entropy, Dice, the expected label-tree distance, and a false-pedestrian penalty.

    Within a partial label, the teacher chooses the class. With no teacher, a label whose
    candidates are all ground, or all moving, leans towards its first. Any other partial label only
    excludes classes: a preference there would, over many steps, free hazards or invent people.
    """

    is_candidate: torch.Tensor
    priors: torch.Tensor
    is_resolved: torch.Tensor
    class_weights: torch.Tensor
    confusion_costs: torch.Tensor
    is_pedestrian: torch.Tensor

    def __init__(
        self,
        encoder: LabelEncoder,
        penalize_false_pedestrians: bool = True,
        class_weights: dict[str, float] | None = None,
    ) -> None:
        """Create the loss for the target ids that `encoder` has assigned so far.

        `class_weights` replaces entries of `CLASS_WEIGHTS`.
        """
        super().__init__()
        weights = np.array(list((CLASS_WEIGHTS | (class_weights or {})).values()), np.float32)
        self._penalize_false_pedestrians = penalize_false_pedestrians
        l5_ids, tree = encoder.l5_ids, encoder.tree
        target_ids = np.arange(len(encoder.candidates), dtype=np.uint8)
        is_resolved = np.any(
            [
                encoder.match_all_candidates(target_ids, *similar_ids)
                for similar_ids in (l5.NAVIGABLE, l5.MOVING, (l5.BACKGROUND,))
            ],
            axis=0,
        )
        first_candidates = [indices[0] if indices else 0 for indices in encoder.candidates]
        priors = np.eye(encoder.class_count)[first_candidates] * is_resolved[:, None]
        is_candidate = encoder.build_candidate_table()
        is_candidate[UNLABELED] = True
        is_free = l5.is_navigable(l5_ids)
        costs = tree.distance / tree.depth * FALSE_FREE_COST ** np.outer(~is_free, is_free)
        for name, values in (
            ("is_candidate", is_candidate),
            ("priors", np.float32(FIRST_CANDIDATE_PRIOR * priors)),
            ("is_resolved", is_resolved),
            ("class_weights", weights[l5_ids][:, None, None]),
            ("confusion_costs", np.float32(costs[..., None, None])),
            ("is_pedestrian", (l5_ids == l5.PEDESTRIAN)[:, None, None]),
        ):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(
        self,
        logits: torch.Tensor,
        targets: torch.Tensor,
        teacher_logits: torch.Tensor | None = None,
        distillation_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Both logits are batch x class x H x W. The other arguments are batch x H x W."""
        target_ids = targets.long()
        is_resolved, pixel_weights = self.is_resolved[target_ids], (targets != UNLABELED).float()
        preferences = logits.detach() + self.priors[target_ids].movedim(-1, 1)
        if teacher_logits is not None and distillation_mask is not None:
            sharpened = TEACHER_SHARPENING * teacher_logits
            preferences = torch.where(distillation_mask[:, None], sharpened, preferences)
            is_resolved = is_resolved | distillation_mask
            pixel_weights = pixel_weights.maximum(PSEUDO_LABEL_WEIGHT * distillation_mask)
        is_candidate = self.is_candidate[target_ids].movedim(-1, 1)
        expected = preferences.masked_fill(~is_candidate, EXCLUDED_LOGIT).softmax(1)
        expected, is_resolved = expected * pixel_weights[:, None], is_resolved[:, None]

        log_probabilities = logits.log_softmax(1)
        probabilities = log_probabilities.exp()
        weighted = expected * torch.where(is_resolved, self.class_weights, 1.0)
        loss = -(weighted * log_probabilities).sum() / weighted.sum().clamp(min=1)
        resolved = expected * is_resolved
        loss = loss + DICE_WEIGHT * _compute_dice_loss(probabilities, resolved)
        costs = (resolved[:, :, None] * self.confusion_costs).sum(1)
        loss = loss + RISK_WEIGHT * (costs * probabilities).sum() / resolved.sum().clamp(min=1)
        if self._penalize_false_pedestrians:
            plausibility = torch.where(is_resolved, expected, is_candidate.float())
            may_be_pedestrian = (plausibility * self.is_pedestrian).sum(1) > 0.05
            pedestrian = (probabilities * self.is_pedestrian).sum(1)
            penalty = _penalize_worst_pixels(pedestrian, may_be_pedestrian | (pixel_weights == 0))
            loss = loss + FALSE_POSITIVE_WEIGHT * penalty
        return loss


def _compute_dice_loss(probabilities: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    pixel_axes = (0, 2, 3)
    intersection = (probabilities * expected).sum(pixel_axes)
    total = (probabilities * expected.sum(1, keepdim=True) + expected).sum(pixel_axes)
    return 1 - ((2 * intersection + DICE_SMOOTHING) / (total + DICE_SMOOTHING)).mean()


def _penalize_worst_pixels(probabilities: torch.Tensor, is_exempt: torch.Tensor) -> torch.Tensor:
    """Penalize each crop's highest `probabilities` that are far from every exempt pixel.

    A false pedestrian of a few pixels stops the robot, and a mean over pixels barely registers it.
    """
    exempt, window = is_exempt.float(), 2 * FALSE_POSITIVE_MARGIN + 1
    for kernel in ((1, window), (window, 1)):
        exempt = functional.max_pool2d(exempt, kernel, 1, (kernel[0] // 2, kernel[1] // 2))
    worst = (probabilities * (1 - exempt)).flatten(1).topk(FALSE_POSITIVE_PIXELS).values
    return -(-0.99 * worst).log1p().mean()
