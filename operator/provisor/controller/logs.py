"""One stream of structured lines for our own messages and those of the libraries."""

import logging
from enum import StrEnum

import structlog


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def configure(form: LogFormat, level: LogLevel = LogLevel.INFO) -> None:
    steps = structlog.processors
    shared: list[structlog.typing.Processor] = [
        steps.add_log_level,
        steps.TimeStamper("iso"),
        steps.format_exc_info,
    ]
    render = steps.JSONRenderer() if form == LogFormat.JSON else structlog.dev.ConsoleRenderer(colors=False)
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=shared))
    # Libraries say no more than warnings: at debug level they print whole objects and signed requests.
    threshold = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(threshold, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("provisor").setLevel(threshold)
    # It warns that the resource handlers' thread takes no signals, which is as intended.
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        cache_logger_on_first_use=True,
    )
