"""The hooks that a user has put on a network. torch has no public way to list them."""

from collections.abc import Callable

from torch import Tensor, nn


def has_hooks(module: nn.Module) -> bool:
    """Whether `module` itself has a hook, or a `forward` other than its class's."""
    hooks = (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    )
    return any(hooks) or "forward" in vars(module)


def gradient_hooks(parameter: Tensor) -> list[tuple[Callable, Callable]]:
    """Returns each of a parameter's hooks, after the method that registers it."""
    before = (parameter._backward_hooks or {}).values()
    after = (parameter._post_accumulate_grad_hooks or {}).values()
    return [
        *((Tensor.register_hook, hook) for hook in before),
        *((Tensor.register_post_accumulate_grad_hook, hook) for hook in after),
    ]


def copy_gradient_hooks(source: nn.Module, copy: nn.Module) -> None:
    """`deepcopy` keeps the hooks of modules, but not those of parameters."""
    for old, new in zip(source.parameters(), copy.parameters(), strict=True):
        if new.requires_grad:
            for register, hook in gradient_hooks(old):
                register(new, hook)
