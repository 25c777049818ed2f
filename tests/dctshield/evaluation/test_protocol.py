import pytest

from dctshield import Settings, SettingsError
from dctshield.evaluation.protocol import Protocol
from dctshield.evaluation.request import EvaluationOptions


def settled(steps=None, **options):
    return Protocol(EvaluationOptions(**options), Settings(steps=steps))


def test_methods_are_read_as_people_type_them():
    typed = ("Robust, fast:quality=85, channels=y", "fast:channels=y,quality=85", "sds:steps=100,")
    methods = settled(method=typed).methods
    assert [m.label for m in methods] == ["robust", "fast:channels=y,quality=85", "sds"]
    assert (methods[1].settings.recipe.quality, methods[1].settings.recipe.channels) == (85, "y")


def test_a_methods_own_steps_beat_the_shared_ones():
    methods = settled(5, method="fast,fast:steps=7,mist,advdm:steps=100").methods
    assert [method.steps for method in methods] == [5, 7, 5, 100]


def test_the_papers_protocol():
    protocol = settled(protocol="paper")
    assert (protocol.side, protocol.square, protocol.edit_side) == (512, True, 512)
    assert [editor.name for editor in protocol.editors] == ["ip2p", "inpaint"]
    assert len(protocol.purifiers) == 10

    def sweep(series):
        return sorted(m.epsilon for m in protocol.methods if m.series == series)

    assert sweep("paper") == [0.8, 1, 1.2, 1.4]
    for baseline in ("photoguard", "advdm", "mist", "sds", "diffusionguard"):
        assert sweep(baseline) == [10, 12, 14, 16]


def test_a_sweep_keeps_delta_continuous():
    fast, *points = settled(method="fast", sweep=True).methods
    assert fast.settings.recipe.whole
    assert [(p.epsilon, p.settings.recipe.whole) for p in points] == [
        (epsilon, False) for epsilon in (0.8, 1, 1.2, 1.4)
    ]


def test_the_objective_reaches_the_presets():
    methods = settled(method="fast,paper:objective=norm", objective="diffusion", target="t").methods
    assert (methods[0].settings.objective, methods[0].settings.target) == ("diffusion", "t")
    assert (methods[1].settings.diffusion_model, methods[1].settings.target) == (None, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "glaze"}, "no method 'glaze'; choose from robust"),
        ({"method": "steps=3"}, "no method"),
        ({"method": "mist:quality=3"}, "no parameter 'quality'; it takes epsilon, steps"),
        ({"method": "mist:epsilon=0.06"}, "must be a whole number"),
        ({"method": "fast:epsilon=0.8"}, "method fast:epsilon=0.8: JPEG holds whole levels"),
        ({"method": "fast:channels=<b>"}, "channels must be one of"),
        ({"purifier": "resize:scale=2"}, "at most 1"),
        ({"editor": "ip2p:guidance=inf"}, "finite"),
        ({"editor": "img2img:steps=1"}, "takes no step"),
        ({"metric": "mse"}, "no metric"),
        ({"sample": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(SettingsError, match=message):
        settled(**options)
