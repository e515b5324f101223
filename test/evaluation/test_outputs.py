"""`warnav eval` on prediction files and datasets: output files, thresholds and comparisons."""

import csv
import os
import shutil

import cv2
import layouts
import numpy as np
import pytest
from checkpoints import CITYSCAPES_TO_L5, TINY_CONFIG, save_checkpoint
from memory_usage import measure_peak_memory_mb

INJECTION_NAME = "=cmd|'<img src=x onerror=alert(1)>&amp;\""


def make_masks(count, error_rate=0.0, seed=0):
    """Return masks by name: fixed random labels, with `error_rate` of the blocks changed."""
    truth = np.random.default_rng(0).integers(0, 5, (count, 6, 8), np.uint8)
    is_error = np.random.default_rng(seed).random(truth.shape) < error_rate
    blocks = np.kron(np.where(is_error, (truth + 1) % 5, truth), np.ones((4, 4), np.uint8))
    return {f"frame{index:05d}": mask for index, mask in enumerate(blocks)}


def write_images(directory, images):
    directory.mkdir(parents=True)
    for name, pixels in images.items():
        cv2.imwrite(str(directory / f"{name}.png"), pixels)
    return directory


@pytest.fixture
def truth(tmp_path):
    return write_images(tmp_path / "truth", make_masks(30))


def prepare_eval_arguments(truth, name, masks):
    """Write `masks` to the directory `name` beside `truth`; return arguments that score them."""
    return ["--truth", truth, "--predictions", write_images(truth.parent / name, masks)]


def test_eval_counts_missing_and_unmatched_predictions(run_eval, truth):
    masks = make_masks(28) | {"unmatched": make_masks(1)["frame00000"]}
    result = run_eval(*prepare_eval_arguments(truth, "incomplete", masks))
    assert (result["frames"], result["frames_without_prediction"], result["wmiou"]) == (28, 2, 1)
    assert "Predictions that have no truth: 1 (unmatched.png)" in result["stderr"]


@pytest.mark.slow
def test_eval_of_model_matches_eval_of_segment_output(warnav, run_eval, data, tmp_path):
    source, dataset = data / "camera/idd_lite", tmp_path / "set"
    for image in sorted((source / "images/test").iterdir())[:4]:
        for subdirectory, file_name in (("images", image.name), ("labels", f"{image.stem}.png")):
            (dataset / subdirectory / "test").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(
                source / subdirectory / "test" / file_name,
                dataset / subdirectory / "test" / file_name,
            )
    shutil.copyfile(source / "classes.csv", dataset / "classes.csv")
    warnav("segment", dataset / "images/test", "--out", tmp_path / "masks")
    direct = run_eval(dataset)
    from_files = run_eval("--truth", dataset, "--predictions", tmp_path / "masks")
    assert direct["classes"] == from_files["classes"]
    assert direct["either_share"] > 0.2
    assert len(direct["inputs"][0]["model"]["sha256"]) == 64


def test_eval_scores_model_in_native_l12_and_l5_classes(warnav, run_eval, real_images, tmp_path):
    """The ground truth is the `transformers` prediction, so the model must reproduce it."""
    torch = pytest.importorskip("torch")
    model, image = (
        save_checkpoint(tmp_path / "model", **TINY_CONFIG),
        cv2.resize(real_images[0], (128, 64)),
    )
    pixels = (image[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    logits = model(torch.tensor(pixels).float().permute(2, 0, 1)[None]).logits
    ids = torch.nn.functional.interpolate(logits, (64, 128), mode="bilinear")[0].argmax(0).byte()
    truth, images = (
        write_images(tmp_path / "ids", {"a": ids.numpy()}),
        write_images(tmp_path / "in", {"a": image}),
    )
    arguments = [truth, "--images", images, "--labels", "cityscapes"]
    model_arguments = ["--model", tmp_path / "model", "--size", "128x64", "--precision", "fp32"]
    for classes, class_count in (("own", 19), ("l12", 12), ("l5", 5)):
        result = run_eval(*arguments, *model_arguments, "--classes", classes)
        assert len(result["classes"]) == class_count
        assert np.trace(result["confusion"]) >= 0.999 * 128 * 64
    assert "have no map" in warnav("eval", *arguments, "--classes", "own")[2]

    mapped = write_images(
        tmp_path / "l5", {"a": np.array(list(CITYSCAPES_TO_L5.values()), np.uint8)[ids]}
    )
    result = run_eval(mapped, "--predictions", truth, "--prediction-labels", "cityscapes")
    assert result["miou"] == 1


@pytest.mark.parametrize("layout", ["cvat", "cityscapes", "idd_aw", "rugd", "generic_dataset"])
def test_eval_scores_each_dataset_layout(run_eval, tmp_path, layout):
    masks = layouts.make_l5_masks()
    getattr(layouts, f"write_{layout}")(tmp_path / "set", masks)
    result = run_eval(*prepare_eval_arguments(tmp_path / "set", "predicted", masks))
    assert (result["frames"], result["smiou"]) == (len(masks), 1)


def test_eval_applies_thresholds_and_important_classes(warnav, run_eval, truth):
    arguments = prepare_eval_arguments(truth, "baseline", make_masks(30, error_rate=0.2))
    passing_thresholds = ["--fail-under", "wmiou=0.6", "--fail-over", "false_free=0.2"]
    assert warnav("eval", *arguments, *passing_thresholds)[0] == 0
    for threshold in (["--fail-under", "road.recall=0.9"], ["--fail-over", "false_free=0.01"]):
        exit_code, stdout, stderr = warnav("eval", *arguments, *threshold)
        assert (exit_code, "wmIoU" in stdout, "The gate failed" in stderr) == (1, True, True)
    assert "not a valid threshold" in warnav("eval", *arguments, "--fail-under", "wmiou=60")[2]
    no_important, participants = (
        run_eval(*arguments, "--important", names) for names in ("none", "Pedestrian,vehicle")
    )
    assert no_important["smiou"] == no_important["miou"]
    assert participants["smiou"] == no_important["smiou_tp"]
    assert "--force" in warnav("eval", *arguments, "--json", no_important["path"])[2]


def test_compare_reports_only_significant_differences(warnav, run_eval, truth):
    def compare_wmiou(result_a, result_b):
        stdout = warnav("compare", result_a["path"], result_b["path"])[1]
        row = next(line for line in stdout.splitlines() if line.startswith("wmIoU"))
        return row.split(), stdout

    baseline, equivalent, improved = (
        run_eval(*prepare_eval_arguments(truth, f"p{seed}", make_masks(count, error_rate, seed)))
        for seed, (count, error_rate) in enumerate([(30, 0.2), (30, 0.2), (25, 0.05)], 1)
    )
    cells, _ = compare_wmiou(baseline, equivalent)
    assert float(cells[3]) == pytest.approx(equivalent["wmiou"] - baseline["wmiou"], abs=1e-3)
    assert float(cells[4]) < 0 < float(cells[6])
    cells, stdout = compare_wmiou(baseline, improved)
    assert (cells[-1], compare_wmiou(improved, baseline)[0][-1]) == ("better", "worse")
    assert "Paired on 25 frames. Left out: 5" in stdout
    assert compare_wmiou(baseline, baseline)[0][4:] == ["+0.000", "to", "+0.000"]
    assert "not a result" in warnav("compare", baseline["path"], truth / "frame00000.png")[2]


@pytest.mark.parametrize("is_false_free", [False, True])
def test_compare_reports_tiny_difference_only_for_false_free_rate(
    warnav, run_eval, tmp_path, is_false_free
):
    results = []
    for name, error_count in (("truth", 0), ("a", 1), ("b", 2)):
        (tmp_path / "large" / name).mkdir(parents=True)
        mask = np.ones((200, 200), np.uint8)
        mask[100:] = 0
        mask[-is_false_free, :error_count] = is_false_free
        for frame in range(8):
            cv2.imwrite(str(tmp_path / f"large/{name}/{frame}.png"), mask)
        if error_count:
            arguments = (
                "--predictions",
                tmp_path / "large" / name,
                "--truth",
                tmp_path / "large/truth",
            )
            results.append(run_eval(*arguments)["path"])
    exit_code, stdout, _ = warnav("compare", *results)
    assert (exit_code, "wmIoU" in stdout, "worse" in stdout) == (0, True, is_false_free)


@pytest.mark.slow
def test_eval_applies_exif_orientation(run_eval, data, tmp_path):
    from PIL import Image

    source = sorted((data / "camera/camvid/images/test").iterdir())[0]
    truth, results = np.ones(cv2.imread(str(source)).shape[:2], np.uint8), []
    truth[: len(truth) // 2] = 0
    for degrees, orientation in ((0, 1), (90, 6), (180, 3)):
        root, exif = tmp_path / str(degrees), Image.Exif()
        write_images(root / "labels", {"a": truth})
        (root / "images").mkdir()
        exif[0x0112] = orientation
        Image.open(source).rotate(degrees, expand=True).save(root / "images/a.png", exif=exif)
        results.append(run_eval(root)["confusion"])
    assert results[0] == results[1] == results[2]


@pytest.mark.slow
def test_reports_escape_names_and_html_renders_in_browser(run_eval, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    truth = write_images(
        tmp_path / INJECTION_NAME, make_masks(3) | {INJECTION_NAME: make_masks(1)["frame00000"]}
    )
    arguments = prepare_eval_arguments(
        truth, "p", make_masks(3, error_rate=0.1) | {INJECTION_NAME: np.ones((24, 32), np.uint8)}
    )
    result = run_eval(*arguments, "--html", tmp_path / "r.html", "--csv", tmp_path / "r.csv")

    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["frame"] == rows[0]["group"] == f"'{INJECTION_NAME}"
    assert rows[0]["false_free"] == "1.0"

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        events = []
        for event_name in ("request", "dialog", "console", "pageerror"):
            page.on(event_name, lambda event: events.append(getattr(event, "url", event)))
        page.goto((tmp_path / "r.html").as_uri())
        assert page.inner_text("#wmiou") == f"{result['wmiou']:.3f}"
        assert page.locator("h3").first.inner_text().startswith(INJECTION_NAME)
        assert INJECTION_NAME in page.inner_text("#groups")
        assert page.locator("#scatter circle").count() == 4
        assert page.locator("#timeline polyline").first.bounding_box()["width"] > 300
        widths = page.eval_on_selector_all(
            "img", "images => images.map(image => image.naturalWidth)"
        )
        assert len(widths) == 3 * page.locator(".images").count() >= 12
        assert set(widths) == {480}
        assert len([event for event in events if not str(event).startswith("data:")]) == 1


@pytest.mark.slow
def test_eval_on_local_cluster_matches_single_process(run_eval, tmp_path):
    import messages

    distributed = pytest.importorskip("distributed")
    bags = []
    for day in range(3):
        pairs = zip(make_masks(4).values(), make_masks(4, 0.2, day).values(), strict=True)
        entries = [
            (topic, t, messages.make_image(pixels, t))
            for t, pair in enumerate(pairs)
            for topic, pixels in zip(("/truth/mask", "/navigability/mask"), pair, strict=True)
        ]
        bags.append(messages.write_bag(tmp_path / f"day{day}", entries))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        cluster_result = run_eval(
            *bags, "--cluster", cluster.scheduler_address, "--html", tmp_path / "a.html"
        )
        assert cluster.scheduler.n_tasks == 3
    local_result = run_eval(*bags, "--html", tmp_path / "b.html")
    assert cluster_result["path"].read_text() == local_result["path"].read_text()
    assert (tmp_path / "a.html").read_text() == (tmp_path / "b.html").read_text()


@pytest.mark.slow
def test_eval_memory_is_independent_of_frame_count(tmp_path):
    pixels = np.kron(make_masks(1)["frame00000"], np.ones((5, 5), np.uint8))
    source_path, peaks_mb = write_images(tmp_path / "one", {"a": pixels}) / "a.png", []
    for count in (100, 10_000):
        directory = write_images(tmp_path / f"{count}", {})
        for index in range(count):
            os.link(source_path, directory / f"{index}.png")
        outputs = [f"--{suffix}={tmp_path}/{count}.{suffix}" for suffix in ("json", "csv", "html")]
        peaks_mb.append(
            measure_peak_memory_mb("eval", directory, "--predictions", directory, *outputs)
        )
    # The margin is for the file names. Keeping the masks in memory would take 380 MB.
    assert peaks_mb[1] < peaks_mb[0] + 20
