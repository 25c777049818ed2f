"""Runs the product's own Beam graphs on plain lists, each step as soon as it is applied.

A run on a real runner takes a second however small it is, and the archive's tests make thousands.
This takes a tenth of that. As on a cluster, elements are pickled and reordered at each shuffle.
"""

import collections
import contextlib
import os
import pickle
import random
import types
from unittest import mock

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsList, AsSideInput, AsSingleton, TaggedOutput
from apache_beam.transforms import ptransform
from apache_beam.utils.windowed_value import WindowedValue

from dctshield.photos import read_photo
from dctshield_pipeline.local import launch
from dctshield_transforms.runtime.decoders import Decoder

_WINDOWING = beam.Windowing(beam.window.GlobalWindows())
_SIDE_INPUTS = {AsSingleton: lambda values: values[0], AsList: list, AsDict: dict}


class Values:
    """Stands for a PCollection, and for the pipeline itself."""

    is_bounded, windowing, element_type, runner = True, _WINDOWING, None, None

    def __init__(self, pipeline=None, values=()):
        self.pipeline, self.values = pipeline or self, list(values)


@contextlib.contextmanager
def running():
    """Within this, commands run their graphs eagerly, and decode photos in their own process."""

    def run_locally(build, *_):
        with (
            mock.patch.object(beam.PTransform, "__ror__", _apply),
            mock.patch.multiple(beam, **_SHORTHANDS),
        ):
            build(Values())

    def decode(decoder, data, settings, mask=None, timeout=None, sidecar=None):
        return read_photo(data, settings, mask, sidecar)

    with (
        mock.patch.object(launch, "run_locally", run_locally),
        mock.patch.object(Decoder, "read", decode),
        mock.patch.object(ptransform.pickler, "roundtrip", lambda value: value),
        mock.patch.object(os, "fsync", return_value=None),
    ):
        yield


class _Each(beam.PTransform):
    """Stands for `ParDo` and its shorthands, whose constructors cost more than the work."""

    def __init__(self, fn, *args):
        super().__init__()
        self.fn, self.args, self.tags = fn, args, None

    def with_outputs(self, *tags, main):
        self.tags = {tag: tag for tag in tags} | {main: None}
        return self

    def with_output_types(self, _):
        return self

    def expand(self, given):
        args, outputs = [_side_input(value) for value in self.args], collections.defaultdict(list)
        for result in self._results(given.values, args):
            tag, value = (
                (result.tag, result.value) if isinstance(result, TaggedOutput) else (None, result)
            )
            outputs[tag].append(value.value if isinstance(value, WindowedValue) else value)
        if not self.tags:
            return Values(given.pipeline, outputs[None])
        named = {name: Values(given.pipeline, outputs[tag]) for name, tag in self.tags.items()}
        return types.SimpleNamespace(**named)

    def _results(self, values, args):
        if is_do_fn := isinstance(self.fn, beam.DoFn):
            self.fn.setup()
            self.fn.start_bundle()
        for value in values:
            yield from (self.fn.process if is_do_fn else self.fn)(value, *args) or ()
        yield from self.fn.finish_bundle() if is_do_fn else ()


_SHORTHANDS = {
    "ParDo": _Each,
    "FlatMap": _Each,
    "Map": lambda fn, *args: _Each(lambda *given: [fn(*given)], *args),
    "FlatMapTuple": lambda fn: _Each(lambda pair: fn(*pair)),
    "MapTuple": lambda fn: _Each(lambda pair: [fn(*pair)]),
    "Filter": lambda fn, *args: _Each(lambda *given: given[:1] if fn(*given) else (), *args),
}


def _apply(transform, given, label=None):
    match transform:
        case beam.Flatten():
            return Values(given[0].pipeline, (value for one in given for value in one.values))
        case beam.Partition():
            args = [_side_input(value) for value in transform.raw_side_inputs[0]]
            parts = [Values(given.pipeline) for _ in range(args[0])]
            for value in given.values:
                parts[transform.fn.partition_for(value, *args)].values.append(value)
            return parts
        case beam.Impulse():
            values = [b""]
        case beam.Create():
            values = transform.values
        case beam.Reshuffle():
            values = _shuffled(given.values)
        case beam.BatchElements():
            values = [given.values]
        case beam.combiners.ToDict():
            values = [dict(given.values)]
        case beam.combiners.Top.Of(_reverse=True):
            values = [sorted(given.values)[: transform._n]]
        case beam.GroupByKey():
            values = _grouped(given.values)
        case beam.CombinePerKey():
            values = [(key, transform.fn.apply(some)) for key, some in _grouped(given.values)]
        case beam.CombineGlobally():
            combine = beam.CombineFn.maybe_from_callable(transform.fn, has_side_inputs=False)
            wanted = given.values or transform.has_defaults
            values = [combine.apply(_shuffled(given.values))] if wanted else []
        case _:
            return transform.expand(given)
    return Values(given.pipeline, values)


def _side_input(value):
    return (
        _SIDE_INPUTS[type(value)](value.pvalue.values) if isinstance(value, AsSideInput) else value
    )


def _shuffled(values):
    copies = [pickle.loads(pickle.dumps(value)) for value in values]
    random.Random(len(copies)).shuffle(copies)
    return copies


def _grouped(pairs):
    groups = collections.defaultdict(list)
    for key, value in _shuffled(pairs):
        groups[key].append(value)
    return list(groups.items())
