"""Most of a small run's time goes on Beam asking itself the same two questions while it builds."""

import contextlib
from unittest import mock

from apache_beam.options.pipeline_options import PipelineOptions, TypeOptions
from apache_beam.transforms import core


@contextlib.contextmanager
def remembering():
    """Within this, Beam works out a method's signature once, and a pipeline's `TypeOptions` too."""
    signature, view_as = core.get_function_args_defaults, PipelineOptions.view_as
    signatures, views = {}, {}

    def remembered_signature(function):
        if not (method := getattr(function, "__func__", None)):
            return signature(function)
        if method not in signatures:
            signatures[method] = signature(function)
        return signatures[method]

    def remembered_view(options, kind):
        if kind is not TypeOptions:
            return view_as(options, kind)
        if id(options) not in views:
            views[id(options)] = options, view_as(options, kind)
        return views[id(options)][1]

    with (
        mock.patch.object(core, "get_function_args_defaults", remembered_signature),
        mock.patch.object(PipelineOptions, "view_as", remembered_view),
    ):
        yield
