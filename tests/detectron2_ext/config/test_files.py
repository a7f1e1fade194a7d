import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpe_wsod import CONFIGS
from detectron2_ext.config import dump_config, load_config
from detectron2_ext.utils.errors import InputError


def load(tmp_path, text, *options):
    (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(tmp_path / "mine.yaml", options, CONFIGS)


def test_values_as_people_type_them(tmp_path):
    text = "\ufeff_BASE_: voc12.yaml\r\nSOLVER:\r\n  BASE_LR: 1e-3\r\n  STEPS: (5, 9)\r\n"
    text += 'DATASETS:\r\n  TEST: ("a",)\r\n'
    cfg = load(
        tmp_path, text, "DATASETS.TRAIN", "my photos/tags.csv", "WSOD.CPE.T", "2", "WSOD.CPE.SHARED", "true"
    )
    assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.STEPS, cfg.SOLVER.MAX_ITER) == (0.001, (5, 9), 70000)
    assert (cfg.DATASETS.TRAIN, cfg.DATASETS.TEST) == (("my photos/tags.csv",), ("a",))
    assert (cfg.WSOD.CPE.T, cfg.WSOD.CPE.SHARED) == (2.0, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("WSOD:\n  CPE: {HIDEN: 3}", r"mine\.yaml: WSOD\.CPE\.HIDEN is not a config key.*WSOD\.CPE\.HIDDEN"),
        ("SOLVER:\n  BASE_LR: 0,001", r"mine\.yaml: SOLVER\.BASE_LR .* must be a number"),
        ("SEED: 1\nSEED: 2", "line 2 gives SEED a second time"),
        ("SOLVER:\n\tBASE_LR: 1", "not valid YAML"),
        ("OUTPUT_DIR: caf\xe9".encode("cp1252"), "not valid YAML"),
        ("_BASE_: mine.yaml", "leads back to itself"),
        ("_BASE_: voc7.yaml", r"voc7\.yaml: no such config.*voc07\.yaml"),
        ("INPUT: {MIN_SIZE_TRAIN: [480]}", "Set INPUT.SIDES_TRAIN"),
        ("SOLVER: {CLIP_GRADIENTS: {ENABLED: true}}", "has no effect"),
        ("MODEL: {BACKBONE: {NAME: vgg}}", "one of .*DilatedVGG"),
        ("MODEL: {PRECISION: fp16}", "one of auto, bf16, fp32"),
        ("MODEL: {BACKBONE: {TIMM_NAME: 'hf-hub:a/b'}}", "must be a name such as"),
        ("SOLVER: {MAX_ITER: 0}", "1 or more"),
        ("RUN_FORMAT: 3", "newer cpe-wsod"),
        ("SEED: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("", "KEY: value"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@given(st.lists(st.text(min_size=1) | st.sampled_from(["1", "no", "1e3", "[a]", "(1,)"]), max_size=4))
def test_a_dumped_config_reads_back_the_same(tmp_path_factory, classes):
    cfg = load_config("ablations/gru.yaml", packaged=CONFIGS)
    folder = tmp_path_factory.mktemp("config")
    cfg.DATASETS.CLASSES, cfg.OUTPUT_DIR = tuple(classes), str(folder)
    assert load(folder, dump_config(cfg)) == cfg
