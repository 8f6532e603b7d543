"""The audit's rules for image classifiers."""

from sweeper.verdict.findings import Rule
from sweeper.vision.audit import images, training

RULES = (
    Rule("flawed-attack", "high", of_spec=images.flawed_attacks),
    Rule("poor-gradients", "high", of_results=images.poor_gradients),
    Rule("untrained", "high", of_spec=training.untrained),
    Rule("unequal-options", "medium", of_spec=training.unequal_stops),
    Rule("unequal-augmentation", "medium", of_spec=training.unequal_augmentation),
    Rule("unequal-priors", "medium", of_spec=training.unequal_priors),
    Rule("transforming-autoencoder", "medium", of_spec=training.autoencoders),
    Rule("seen-shift", "medium", images.shifts_seen_in_training, images.shifts_seen_in_each_sweep),
    Rule("unequal-options", "medium", of_spec=training.unequal_components),
    Rule("unequal-options", "medium", of_spec=training.unequal_part_rates),
    Rule("unequal-starting-weights", "medium", of_spec=training.unequal_starts),
    Rule("loss-of-lengths", "medium", of_spec=training.losses_of_lengths),
    Rule("replaced-loss", "medium", of_spec=training.replaced_losses),
    Rule("unequal-rules", "medium", of_results=images.unequal_canvas_shifts),
    Rule("unequal-training-images", "medium", of_results=images.unequal_training_images),
    Rule("unequal-precision", "medium", of_results=training.unequal_precision),
    Rule("unequal-switches", "medium", of_results=training.unequal_switches),
    Rule("unequal-clipping", "medium", of_results=training.unequal_clipping),
    Rule("unmatched-accuracy", "medium", of_results=training.unmatched_accuracy),
    Rule("idle-clipping", "low", of_results=training.idle_clipping),
)
