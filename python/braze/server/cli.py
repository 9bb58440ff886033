"""braze serve's flags, its socket, and its start and end."""

import argparse
import contextlib
import gc
import ipaddress
import os
import resource
import signal
import socket
from collections.abc import Sequence

import uvicorn

import braze
from braze.commands.console import Console
from braze.commands.flags import INDEX, number, parse_with_model
from braze.commands.opening import open_model
from braze.server.app import make_app, service_of
from braze.server.guard import KEY_RULE, MAX_BODY_BYTES, STALL_SECONDS, Access, is_key
from braze.server.served import MAX_QUEUE
from braze.text.settings import COUNT

KEEP_ALIVE_SECONDS = 75  # longer than clients' and load balancers', so that they are the ones to close
SECONDS_AFTER_FAILURE = 5  # for slow readers to take their errors

_console = Console("braze-serve")


def run(argv: Sequence[str] | None) -> int:
    arguments = _parse(argv)
    return _console.run(lambda: _serve(arguments))


def _serve(arguments: argparse.Namespace) -> int:
    with _bound(arguments) as listener:
        model = open_model(arguments.model, arguments.compiling, arguments.loading)
        name = arguments.served_model_name or arguments.model
        service = service_of(model, name, arguments.max_queue, not arguments.no_generation_config)
        is_for_localhost = arguments.api_key is None and not arguments.no_api_key
        app = make_app(service, Access(arguments.api_key, is_for_localhost, arguments.max_body_bytes))
        # An access log would have each URL's query, where a client may put its key.
        config = uvicorn.Config(
            app, ws="none", log_level="error", access_log=False, timeout_keep_alive=KEEP_ALIVE_SECONDS
        )
        server = uvicorn.Server(config)

        def stop(*_: object) -> None:
            server.should_exit = True

        def give_up() -> None:
            config.timeout_graceful_shutdown = SECONDS_AFTER_FAILURE
            stop()

        service.on_failure = give_up
        for each in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has finished what is running
            signal.signal(each, stop)
        with contextlib.suppress(ValueError, OSError):  # each client takes a descriptor
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        gc.freeze()  # or every full collection pauses the streams to walk through the libraries
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        _console.note(f"serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}/v1")
        server.run([listener])
    if service.failure is not None:
        raise braze.Error(f"the device has failed: {service.failure}")
    return 0


def _bound(arguments: argparse.Namespace) -> socket.socket:
    """Before a download or a compile, so that a slip costs neither. It takes connections only once it listens."""
    where = f"{arguments.host} port {arguments.port}"
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            arguments.host, arguments.port, type=socket.SOCK_STREAM
        )[0]
        if not ipaddress.ip_address(address[0]).is_loopback and arguments.api_key is None and not arguments.no_api_key:
            raise braze.Error(
                f"others could reach {where}. Set BRAZE_API_KEY or give --api-key, or --no-api-key to let anyone in."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * STALL_SECONDS)  # for unread answers
        listener.bind(address)
    except OSError as error:
        raise braze.Error(f"can't listen on {where}: {error.strerror}. Give another --host or --port.") from None
    return listener


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="braze serve", description="Serves a language model, an embedder or a reranker behind OpenAI's API."
    )
    add, count = parser.add_argument, number(COUNT)
    add("--host", default="127.0.0.1", help="the address to listen on (default %(default)s)")
    add("--port", type=number(INDEX), default=8000, metavar="N", help="0 takes any that is free (default %(default)s)")
    add("--api-key", metavar="KEY", help="that clients must send (default $BRAZE_API_KEY, which `ps` doesn't show)")
    add("--no-api-key", action="store_true", help="let anyone in, on any address")
    add("--served-model-name", metavar="NAME", help="that clients ask for (default MODEL)")
    add("--max-queue", type=count, default=MAX_QUEUE, metavar="N", help="sequences that may wait (default %(default)s)")
    add("--max-body-bytes", type=count, default=MAX_BODY_BYTES, metavar="N", help="(default %(default)s)")
    add("--no-generation-config", action="store_true", help="take only the stop ids from generation_config.json")
    arguments = parse_with_model(parser, argv)
    if arguments.api_key is None:
        arguments.api_key = os.environ.get("BRAZE_API_KEY")
    if (key := arguments.api_key) is not None:
        if arguments.no_api_key:
            parser.error("--no-api-key can't go with --api-key or BRAZE_API_KEY")
        if not is_key(key):
            parser.error(KEY_RULE)
    return arguments
