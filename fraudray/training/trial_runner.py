"""Running a plan's trials. Importing this does not import Ray."""

from fraudray.arguments import Progress
from fraudray.training.trials import Trial, TrialPlan


def run_trials(plan: TrialPlan, progress: Progress) -> list[Trial]:
    """Run the trials on Ray Tune, carrying on from an earlier attempt, and return the records of all."""
    from fraudray.training.tuner import run_on_tune  # Ray must not be imported before its guards are set

    run_on_tune(plan, progress)
    return plan.workspace.trials()
