"""`register`: a model folder as a version in MLflow's registry."""

from dataclasses import dataclass

from fraudray.api.public import verb
from fraudray.config.options.exchanging import RegisterOptions
from fraudray.models.tracking.registering import add_version, check_names, move_alias
from fraudray.models.tracking.registry import model_folder
from fraudray.models.tracking.server import reaching_mlflow


@dataclass(frozen=True)
class RegisterResult:
    """What `register` returns.

    Attributes
    ----------
    name, version
        The registered model, and this version of it.
    uri
        `models:/NAME/VERSION`, which any `model` option takes.
    model_id
        The id that the model's scores carry.
    is_new
        False if the same model was a version already.
    alias, previous_version
        The alias that now points at this version, and the version that it pointed at before.
    """

    name: str
    version: int
    uri: str
    model_id: str
    is_new: bool
    alias: str | None
    previous_version: int | None

    def __fspath__(self) -> str:
        return self.uri


@verb(RegisterOptions)
def register(options: RegisterOptions) -> RegisterResult:
    """Upload a model to the MLflow registry that MLFLOW_TRACKING_URI names, and point an alias at it.

    A model that is registered already keeps its version. So the call is safe to repeat, and registering an earlier
    model again is a rollback.

    Returns
    -------
    RegisterResult
        The version, and where the alias pointed before.

    Raises
    ------
    FraudrayError
        The model is damaged, a name is invalid, no server is set, or the server refuses.
    RunError
        The server cannot be reached, or went on failing.

    Examples
    --------
    >>> fraudray.register("model", name="fraud", alias="champion")
    >>> fraudray.score("dumps", date="2025-04-30", model="models:/fraud@champion", out="scores")
    """
    name, alias = options.name, options.alias
    check_names(name, alias)
    with model_folder(options.model) as (folder, bundle, _), reaching_mlflow(f"register '{name}'") as client:
        version, is_new = add_version(client, name, folder, bundle)
        previous = move_alias(client, name, alias, version) if alias else None
    return RegisterResult(name, version, f"models:/{name}/{version}", bundle.id, is_new, alias, previous)
