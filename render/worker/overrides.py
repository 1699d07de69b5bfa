"""Set Blender properties in spite of their keyframes and drivers, which every frame change would reapply."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Override = tuple[Any, str, Any]  # a struct, the name of its property, and the value


def list_fcurves(datablock: Any) -> list[Any]:
    """Return the unmuted drivers of `datablock`, and the F-curves of its action and NLA strips."""
    animation = getattr(datablock, "animation_data", None)
    if animation is None:
        return []
    fcurves = list(animation.drivers)
    players = [animation, *(strip for track in animation.nla_tracks for strip in track.strips)]
    for player in players:  # grows by the contents of meta strips
        players += getattr(player, "strips", ())
        if player.action:
            fcurves += _list_action_fcurves(player)
    return [fcurve for fcurve in fcurves if not fcurve.mute]


def _list_action_fcurves(player: Any) -> list[Any]:
    if not hasattr(player, "action_slot"):  # before Blender 4.4
        return list(player.action.fcurves)
    return [
        fcurve
        for layer in player.action.layers
        for strip in layer.strips
        for channelbag in strip.channelbags
        if channelbag.slot_handle == player.action_slot_handle
        for fcurve in channelbag.fcurves
    ]


def find_fcurves(owner: Any, name: str) -> list[Any]:
    """Return the F-curves and drivers that animate the property `name` of the struct `owner`."""
    if not owner.bl_rna.properties[name].is_animatable:  # such a property may have no path
        return []
    return [fcurve for fcurve in list_fcurves(owner.id_data) if fcurve.data_path == owner.path_from_id(name)]


def pin_properties(overrides: Iterable[Override]) -> None:
    """Apply `overrides` to all frames. Properties that this Blender version lacks are skipped."""
    for owner, name, value in overrides:
        if hasattr(owner, name):
            for fcurve in find_fcurves(owner, name):
                fcurve.mute = True
            if getattr(owner, name) != value:  # an assignment may invalidate simulation caches
                setattr(owner, name, value)


@contextmanager
def override_properties(overrides: list[Override]) -> Iterator[None]:
    """Apply `overrides` within the block, then restore the values and their animation."""
    with ExitStack() as stack:
        for owner, name, value in overrides:
            for fcurve in find_fcurves(owner, name):
                stack.callback(setattr, fcurve, "mute", False)
            if getattr(owner, name) != value:
                stack.callback(setattr, owner, name, getattr(owner, name))
        pin_properties(overrides)
        yield
