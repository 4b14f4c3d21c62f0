"""Settings as scikit-learn reads and changes them, with no need of it."""

import dataclasses
from typing import Any, ClassVar, Self

from tdlab.errors import InputError


class Parameters:
    """For a dataclass whose arguments are its settings."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings by name. With `deep`, also those of each part, as `part__setting`."""
        settings = self._arguments()
        parts = {name: part for name, part in settings.items() if deep and isinstance(part, Parameters)}
        return settings | {f"{name}__{key}": own for name in parts for key, own in parts[name].get_params().items()}

    def set_params(self, **changes: object) -> Self:
        """Change some settings in place. Whatever was learnt under the old ones is forgotten."""
        if changes:
            self._become(self.clone(**changes))
        return self

    def clone(self, **changes: object) -> Self:
        """A new one that has learnt nothing, with the same settings but for these."""
        settings = self._arguments()
        if unknown := [key for key in changes if key.partition("__")[0] not in settings]:
            raise InputError(f"{type(self).__name__} has no setting {unknown[0]!r}. Choose from {', '.join(settings)}.")
        for name in settings:
            value = changes.get(name, settings[name])
            own = {key.partition("__")[2]: new for key, new in changes.items() if key.startswith(f"{name}__")}
            if own and not isinstance(value, Parameters):
                raise InputError(f"{name} has no settings of its own. Give it a value as a whole.")
            settings[name] = value.clone(**own) if isinstance(value, Parameters) else value
        return self._with_arguments(settings)

    def __sklearn_clone__(self) -> Self:
        return self.clone()

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    def _with_arguments(self, settings: dict[str, Any]) -> Self:
        return type(self)(**settings)

    def _become(self, other: Self) -> None:
        object.__setattr__(self, "__dict__", dict(vars(other)))
