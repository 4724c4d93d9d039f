"""Make botocore do once in a process what it otherwise repeats for each session and client."""

import functools
import marshal
from copy import copy
from json import dumps, loads

from botocore import utils
from botocore.client import ClientCreator
from botocore.hooks import EventAliaser
from botocore.loaders import JSONFileLoader, Loader


def _share(owner, name, key=lambda *arguments, **keywords: (*arguments, *keywords.values())):
    """Let all instances of `owner` share the results of a method. Each caller gets a copy."""
    method, results = getattr(owner, name), {}

    def shared(self, *arguments, **keywords):
        if (asked := key(*arguments, **keywords)) not in results:
            results[asked] = method(self, *arguments, **keywords)
        return copy(results[asked])

    setattr(owner, name, shared)


@functools.cache
def remember():
    parsed = functools.cache(JSONFileLoader().load_file)
    packed = functools.cache(lambda path: marshal.dumps(loads(dumps(parsed(path)))))
    # A client edits S3's model, which moto must then not see.
    JSONFileLoader.load_file = lambda _, path: (
        marshal.loads(packed(path)) if "/s3/" in path and "/service-2" in path else parsed(path)
    )
    # A list of Spot prices has the same few times in hundreds of rows.
    utils._parse_timestamp_with_tzinfo = functools.lru_cache(utils._parse_timestamp_with_tzinfo)
    _share(Loader, "list_available_services")
    _share(Loader, "list_api_versions")
    _share(EventAliaser, "_alias_event_name")
    for name in ("_create_methods", "_create_name_mapping"):
        _share(ClientCreator, name, lambda model: model.service_name)
