"""Decides which config keys a run takes from the trained model that it starts from."""

from collections.abc import Callable

from spanbert_jax.config import keys
from spanbert_jax.config.registry import ARCHITECTURES, USER_SECTIONS
from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Pretrained, module_of
from spanbert_jax.runtime.errors import UserError


def inherit_sizes(
    config: Config, donor: Config, has_module: Callable[[str], bool] = lambda module: True
) -> Config:
    """Return the config with the donor's values for the keys that trained weights determine.

    A config that names a user's architecture keeps it. That architecture's own keys are taken from
    a donor that has it too, unless the config has moved them from their defaults.

    Args:
      config: The config to change.
      donor: The config of the model whose weights are loaded.
      has_module: Says whether that model has a module. The keys of other modules are not taken.
    """
    settings = keys.to_settings(donor)
    module_by_key = keys.keys_with_rule("fixed_by")
    inherited = {key: settings[key] for key, module in module_by_key.items() if has_module(module)}
    if ARCHITECTURES.entry(config.model.architecture).is_users:
        inherited.pop("model.architecture", None)
    name = inherited.get("model.architecture", config.model.architecture)
    ARCHITECTURES.entry(name)  # This raises if it is a user's, and its file has not been run.
    if name == donor.model.architecture and name in USER_SECTIONS:
        for key, field in keys.all_keys().items():
            if module_of(key) == name and keys.value_of(config, key) == field.default:
                inherited[key] = settings[key]
    return keys.with_changes(config, inherited)


def check_can_start_from(config: Config, source: Pretrained) -> None:
    """Raise a `UserError` if a user's architecture stands in the way of starting from a model.

    The model's own architecture must be defined. If the config changes a part of a built-in
    architecture, the model must be of that architecture, or its weights would mean something else.
    """
    source.check_architecture_is_defined()
    part = ARCHITECTURES[config.model.architecture].user_part
    source_name = source.config.model.architecture
    source_part = ARCHITECTURES[source_name].user_part
    source_base = source_part.base if source_part else source_name
    if part and part.replaces != "encoder" and part.base != source_base:
        raise UserError(
            f"{part.module.__name__} changes a {part.base} encoder, but {source.name} is a "
            f"{source_base}. Give spanbert_jax.architecture the argument base={source_base!r}, or "
            "start from another model."
        )
