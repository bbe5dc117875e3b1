"""Turn a function of one request into a public function of that request's options."""

import inspect
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, get_args, overload

from search.records import Cost
from search.render.terminal import log_to_terminal
from search.requests.base import Request
from search.requests.shared import WithPlugins
from spaces import registry
from spaces.plugin_code import PluginFile
from trainers.engine.memory import explaining_memory

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class UseCase(Protocol[P, T_co]):
    request_type: type[Request]
    execute: Callable[..., Any]  # for the command line, which builds the request itself

    @overload
    def __call__(self, *arguments: Any, dry_run: Literal[True], **options: Any) -> Cost: ...

    @overload
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> T_co: ...


def use_case(
    request_class: Callable[P, Request],
) -> Callable[[Callable[..., T | Cost]], UseCase[P, T]]:
    request_type = cast(type[Request], request_class)

    def decorate(function: Callable[..., T | Cost]) -> UseCase[P, T]:
        returns = inspect.signature(function).return_annotation
        signature = inspect.Signature(list(_parameters(request_type)), return_annotation=returns)

        def execute(request: Request, *more: object) -> T | Cost:
            log_to_terminal()
            files = request.plugin_files if isinstance(request, WithPlugins) else []
            with registry.using(list(map(PluginFile.read, files))), explaining_memory():
                return function(request, *more)

        def public(*arguments: Any, **options: Any) -> T | Cost:
            # An experiment file may hold a required argument.
            bind = signature.bind_partial if options.get("config") else signature.bind
            return execute(request_type.build(bind(*arguments, **options).arguments))

        for attribute in ("__name__", "__qualname__", "__module__"):
            setattr(public, attribute, getattr(function, attribute))
        entries = [f"    {name}: {o.described}" for name, o in request_type.options().items()]
        public.__doc__ = "\n".join([f"{inspect.getdoc(function)}\n\nArgs:", *entries])
        vars(public).update(__signature__=signature, request_type=request_type, execute=execute)
        return cast(UseCase[P, T], public)

    return decorate


def variadic(function: UseCase[P, T]) -> UseCase[..., T]:
    """Spare type checkers the request's signature, in which `*paths` would be one list."""
    return function


def _parameters(request_type: type[Request]) -> Iterator[Parameter]:
    fields = inspect.signature(request_type).parameters
    for name, option in request_type.options().items():
        if option.is_argument and option.is_list:
            yield Parameter(name, Parameter.VAR_POSITIONAL)
        else:
            yield fields[name].replace(annotation=get_args(option.annotation)[0])
