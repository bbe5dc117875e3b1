"""What is known of jobs' costs without timing them. No torch here, so that planning is quick."""

from spaces.jobs import FOLDS, CrossValidation, FinetuneJob

# An FSCIL method's first stage and the rest of it, in plain trainings. The others cost 1 and 0.
STAGE_COSTS = {"fact": 2.0, "s3c": 4.0, "savc": 7.0, "yourself": 10.0}
LATER_COSTS = {"cec": 1.2, "limit": 0.3, "yourself": 1.0}
# How many times a plain step's activations these hold at once, as measured on resnet18.
STEP_COPIES = {"imbsam": 1.25, "fact": 1.25, "s3c": 4, "savc": 6.5}
FINETUNE_COSTS = {"lora": 3.5, "full": 4.0}  # of training on one image, in forward passes


def fit_seconds(job: FinetuneJob | CrossValidation, images: int, seconds_per_image: float) -> float:
    """Return what a job of a fit takes, given the frozen backbone's time for one image.

    On a frozen backbone, `images` counts only those whose features are not cached yet.
    """
    one_pass = images * seconds_per_image
    if isinstance(job, CrossValidation):  # a head costs next to nothing
        return one_pass if job.experiment.is_frozen else 0.0
    training = FINETUNE_COSTS[str(job.experiment.finetune)] * job.experiment.epochs * one_pass
    trained_share = 1 if job.fold is None else (FOLDS - 1) / FOLDS
    return trained_share * training + one_pass
