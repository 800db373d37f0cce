"""Retention, tasks and the clean-up, as they are registered."""

from capabilities.admin import maintenance
from capabilities.admin.actions import Actions
from capabilities.admin.cleanup import delete_objects
from capabilities.admin.objects import URIS, management_methods
from capabilities.admin.retention import DataRetention
from capabilities.admin.tasks import Tasks
from capabilities.core.registry import Advert, Capability
from storage.lifecycle.purge import DELETE_OBJECTS

CAPABILITY = Capability(
    adverts=[Advert(uri) for uri in URIS],
    methods=[
        *management_methods(DataRetention, "get", "set"),
        *management_methods(Tasks, "get", "set", "query"),
        *management_methods(Actions, "get", "set", "query"),
    ],
    tasks={
        DELETE_OBJECTS: delete_objects,
        maintenance.STORE_MAINTENANCE: maintenance.maintain_store,
        maintenance.ACCOUNT_MAINTENANCE: maintenance.maintain_account,
    },
    jobs=[maintenance.follow_schedules, maintenance.watch_space],
)
