"""The `ruap` entry point: the command table, logging, and one-line error messages."""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.markup import escape

from ruap_ros.cli import benchmark, evaluate, events, export, offline, ros, train
from ruap_ros.core.errors import RuapError
from ruap_ros.core.process import configure_process
from ruap_ros.core.progress import console
from ruap_ros.core.skip_report import collect_skipped_items, to_printable_text

app = typer.Typer(
    help="Where a driver would look, and what they would do and why, for every camera frame.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
app.command()(ros.demo)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(ros.node)
app.command()(ros.play)
app.command("predict")(offline.predict_source)
app.command("events")(events.search_events)
app.command("export")(export.export_results)
app.add_typer(train.app, name="train")
app.command()(evaluate.evaluate)
app.command()(evaluate.corrupt)
app.command("extract")(offline.extract_images)
app.command("bench")(benchmark.run_benchmark)
app.command()(benchmark.build_engine)
app.command()(benchmark.check_gpu)
app.command()(ros.dds_profile)
app.command(hidden=True)(ros.launch_plan)


class _ConsoleHandler(logging.Handler):
    """Prints log records above the progress bars, with their text unchanged by Rich markup."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "[yellow]warning:[/] " if record.levelno >= logging.WARNING else ""
        message = escape(to_printable_text(record.getMessage()))
        console.print(prefix + message, highlight=False, soft_wrap=True)


@contextmanager
def _log_to_console(logger_name: str) -> Iterator[None]:
    """Send the records of `logger_name`, from INFO up, to the console alone."""
    logger = logging.getLogger(logger_name)
    handler = _ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.propagate = True
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def run_command(arguments: Sequence[str]) -> int:
    """Run the command line `arguments`, without the program name, and return the exit status."""
    try:
        with _log_to_console("ruap_ros"), _log_to_console("ruap_training"), collect_skipped_items():
            app(list(arguments), prog_name="ruap")
    except SystemExit as exit_request:
        if not isinstance(exit_request.code, str):
            return exit_request.code or 0
        message = exit_request.code.removeprefix("error: ")
    except RuapError as error:
        message = str(error)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        message = f"{prefix}{error.strerror or error}; check permissions and free space"
    else:
        return 0
    # The exception is released by now, and with it any progress bar that would print after this.
    print(to_printable_text(f"error: {message}"), file=sys.stderr)
    return 1


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit with its status."""
    configure_process()
    # Unwind as on Ctrl-C, so that partly written files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.exit(run_command(sys.argv[1:]))
