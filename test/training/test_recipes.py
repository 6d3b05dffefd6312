from pathlib import Path

import pytest

import ruap_training.recipes
from ruap_ros import RuapError
from ruap_training.recipes.load import load_recipe

RECIPE_DIRECTORY = Path(ruap_training.recipes.__file__).parent


@pytest.mark.slow
def test_every_shipped_recipe_loads_and_only_the_supervised_ones_use_gaze():
    paths = RECIPE_DIRECTORY.rglob("*.yaml")
    names = [path.relative_to(RECIPE_DIRECTORY).with_suffix("").as_posix() for path in paths]
    assert {"quick", "trial/umb", "ablation/medirl/7_fovea"} < set(names)
    for name in names:
        assert (load_recipe(name).gaze.use != "never") == ("supervised" in name), name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_users_recipe_changes_only_what_it_names(tmp_path, encoding):
    (tmp_path / "theirs").mkdir()
    text = "extends: quick\r\noptimiser: {rate: 1e-5}\r\nteachers: [{maps: theirs}]\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    recipe = load_recipe(str(tmp_path / "mine.yaml"))
    assert recipe.optimiser == load_recipe("quick").optimiser.model_copy(update={"rate": 1e-5})
    assert recipe.teachers[0].maps == str(tmp_path / "theirs")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimiser: {epocs: 3}", "optimiser.epocs: unknown key"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("extends: mine.yaml", "extends itself"),
        ("teachers: [{onnx: a.onnx}]", "declares its `input`"),
        ("layout: null", "scene_weight: 0"),
    ],
)
def test_load_recipe_names_a_mistake(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(RuapError, match=message):
        load_recipe(str(tmp_path / "mine.yaml"))
