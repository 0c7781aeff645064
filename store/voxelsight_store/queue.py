"""Celery, which delivers job ids. SQL is the truth: a lost or doubled message does no harm."""

from celery import Celery

from voxelsight_store.settings import Settings

TASK = "voxelsight.run"


def make_celery(settings: Settings) -> Celery:
    app = Celery("voxelsight", broker=settings.broker_url or "//localhost", set_as_current=False)
    app.conf.update(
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
            "max_retries": 0,
        }
    else:
        app.conf.broker_transport = "voxelsight_store.sqlite_transport:Transport"
    return app
