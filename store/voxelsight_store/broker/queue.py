"""Celery, which wakes workers. SQL is the truth: a lost or doubled message does no harm."""

import ssl
from urllib.parse import quote

from celery import Celery

from voxelsight_store.settings import Settings

TASK = "voxelsight.run"
QUEUES = ("short", "long")


def make_celery(settings: Settings) -> Celery:
    """The application, on Redis or on the home's own SQLite broker."""
    app = Celery("voxelsight", set_as_current=False)
    # kombu pools connections by their address, so the embedded broker's has the home in it.
    url = (
        settings.broker_url or f"//localhost/{quote(str(settings.home), safe='', errors='replace')}"
    )
    app.conf.update(
        broker_read_url=url,  # `broker_url` would give way to another program's CELERY_BROKER_URL
        broker_write_url=url,
        task_ignore_result=True,
        task_acks_late=True,  # with a prefetch of one, a busy worker holds no other job back
        worker_prefetch_multiplier=1,
        task_publish_retry=False,  # the sweeper publishes again
        broker_connection_max_retries=None,
        broker_connection_timeout=2,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    if settings.broker_url:
        app.conf.broker_transport_options = {
            "visibility_timeout": settings.visibility_seconds,
            "socket_connect_timeout": 2,
            "socket_timeout": 5,  # or a frozen Redis would hold the sweeper forever
            "max_retries": 0,
        }
        if url.startswith("rediss://"):  # kombu checks no certificate unless it is told to
            app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    else:
        app.conf.broker_transport = "voxelsight_store.broker.sqlite_transport:Transport"
    return app
