"""What jobs cost, given a few timings. No torch here, so that planning is quick."""

from statistics import median_low

from spaces.fit import LARGE_CLASS, STAND_IN_TURNS, FitDefinition, Speeds
from spaces.heads import ClassMeanSettings
from spaces.jobs import FOLDS, CrossValidation, FinetuneJob

# An FSCIL method's first stage and the rest of it, in plain trainings. The others cost 1 and 0.
STAGE_COSTS = {"fact": 2.0, "s3c": 4.0, "savc": 7.0, "yourself": 10.0}
LATER_COSTS = {"cec": 1.2, "limit": 0.3, "yourself": 1.0}
FIRST_STAGE_BACKWARD = 0.3  # its share of a ResNet's step, which freezing saves
# How many times a plain step's activations these hold at once, as measured on resnet18.
STEP_COPIES = {"imbsam": 1.25, "fact": 1.25, "s3c": 4, "savc": 6.5}
FINETUNE_COST = 3.5  # of training on one image, in forward passes, until it has been timed

# In seconds, as measured on one core. Most of a start is importing the libraries.
COMMAND_START, WORKER_START, SAVING = 4.0, 5.5, 1.5
TRIAL_OVERHEAD, FINETUNE_OVERHEAD, IMAGE_OVERHEAD = 0.05, 1.5, 2e-5
HEAD_OVERHEAD = 0.1  # of fitting a head on few images, and sweeping its offsets
COPYING_FLOPS = 300  # what a head's copies of one number cost beside its arithmetic
CALIBRATION_PASSES = 20  # over all scores


def fit_seconds(job: FinetuneJob | CrossValidation, fit: FitDefinition, speeds: Speeds) -> float:
    """Return what a job of a fit takes one worker, once the frozen features are cached."""
    images = sum(fit.class_sizes)
    if isinstance(job, CrossValidation):
        validations = 1 if job.experiment.is_frozen else 2  # the stand-ins need frozen features
        fits, scored = _stand_ins(fit)
        stand_ins = _head_flops(job, fit, fits, scored) * speeds.per_flop
        return validations * _validation_seconds(job, fit, speeds) + stand_ins
    trained = job.experiment.epochs * images * (1 if job.fold is None else (FOLDS - 1) / FOLDS)
    training = trained * speeds.per_trained_image[job.experiment.finetune or "full"]
    return FINETUNE_OVERHEAD + training + images * speeds.per_image


def saving_seconds(job: CrossValidation, fit: FitDefinition, speeds: Speeds) -> float:
    """Return what it takes to fit a trial's head on all images, calibrate it and write it."""
    return SAVING + (1 + 1 / FOLDS) * _validation_seconds(job, fit, speeds)


def _validation_seconds(job: CrossValidation, fit: FitDefinition, speeds: Speeds) -> float:
    images = sum(fit.class_sizes)
    heads = _head_flops(job, fit, FOLDS, images) * speeds.per_flop
    calibration = CALIBRATION_PASSES * images * len(fit.class_sizes) * speeds.per_score
    return TRIAL_OVERHEAD + images * IMAGE_OVERHEAD + heads + calibration


def _head_flops(job: CrossValidation, fit: FitDefinition, fits: int, scored: int) -> float:
    """Count the arithmetic of fitting a head several times, and of scoring some images."""
    width = job.experiment.published_width * (2 if job.reads_patches else 1)
    fitted, classes = sum(fit.class_sizes) * (FOLDS - 1) / FOLDS, len(fit.class_sizes)
    flops = fits * fitted * width * COPYING_FLOPS + scored * 2 * width * classes
    if isinstance(job.recipe().part("head"), ClassMeanSettings):
        return flops
    # The scatter, and solving with it in float64, for each class and each dimension.
    return flops + 2 * width**2 * (fits * (fitted + 2 * classes + 3 * width) + scored)


def _stand_ins(fit: FitDefinition) -> tuple[int, int]:
    """Count the heads that `stand_in_accuracies` fits, and the images that they score."""
    classes = zip(fit.class_sizes, fit.class_groups, strict=True)
    large = [size for size, groups in classes if groups >= LARGE_CLASS]
    small = [groups for groups in fit.class_groups if 1 < groups < LARGE_CLASS]
    if len(large) < STAND_IN_TURNS or not small:
        return 0, 0
    cuts = {min(small), median_low(small), max(small)}
    return STAND_IN_TURNS * sum(1 + min(cut, FOLDS) for cut in cuts), len(cuts) * sum(large)
