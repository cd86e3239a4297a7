"""Structured logging on the standard logger `fsframe`, which is silent unless configured."""

import logging

import structlog

_logger = logging.getLogger("fsframe")
_logger.addHandler(logging.NullHandler())

# Fields become attributes of the log record, so none may be called name, module, args or message.
log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    _logger,
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[structlog.stdlib.filter_by_level, structlog.stdlib.render_to_log_kwargs],
    cache_logger_on_first_use=True,
)
