"""The commands against a real S3 server, through a proxy that injects faults."""

import functools
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import uuid

import pyarrow
import pyarrow.parquet
import pytest

from benchmarks import s3_server
from benchmarks.s3_server import BUCKET
from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files.remote import faults, leases, stores
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from bertsmith.formats.loading import load_model
from tests import tutorial
from tests.pretraining import support
from tests.pretraining.conftest import common_flags, inputs, pretrain  # noqa: F401
from tests.test_files import (  # noqa: F401
    test_a_missing_file_is_named,
    test_an_open_file_seeks_and_suits_the_standard_library,
    test_every_entry_of_a_list_must_match,
    test_writing_listing_moving_and_removing,
)

# The data commands may start processes, and must never import TensorFlow.
WITHOUT_TENSORFLOW = (
    "import sys; sys.modules['tensorflow.core'] = None; from bertsmith.cli.main import main; main()"
)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with s3_server.running_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def proxy(port, monkeypatch):
    with s3_server.running_proxy(port) as proxy:
        for name, value in environment(proxy).items():
            monkeypatch.setenv(name, value)
        stores._connected.cache_clear()
        yield proxy
        stores._connected.cache_clear()


@pytest.fixture
def folder(proxy):
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def environment(proxy):
    """botocore makes one attempt, so that it is our retries which are tested."""
    return s3_server.environment(proxy.server_port) | {"AWS_MAX_ATTEMPTS": "1"}


def shorten_leases():
    leases.RENEWAL_SECONDS = 0.5
    leases.EXPIRY_SECONDS = 3.0


def stored(port, folder):
    """Returns every object below a folder, hidden ones too, as botocore sees them."""
    s3 = s3_server.client(port)
    prefix = folder.removeprefix(f"s3://{BUCKET}/") + "/"
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])]
    return {key.removeprefix(prefix): s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}


def on_disk(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def command(name, **flags):
    words = [f"--{flag}={value}" for flag, value in flags.items()]
    done = subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW, name, *words], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def raw_text(documents):
    words = support.CORPUS.read_text().split()
    draw = random.Random(0)
    return [
        " ".join(f"The {' '.join(draw.choices(words, k=12)).replace('.', '')} ends." for _ in range(8))
        for _ in range(documents)
    ]


def make_records(raw, output, **flags):
    command(
        "prepare", input_file=raw, output_file=f"{output}/corpus", num_shards=2, deduplicate=True, **flags
    )
    corpus = {"input_file": f"{output}/corpus", **flags}
    command("vocab", **corpus, output_dir=f"{output}/vocab", vocab_size=150)
    records = {"output_file": f"{output}/records/train", "num_shards": 3, "dupe_factor": 1}
    command("create-data", **corpus, vocab_file=f"{output}/vocab", **records)


def assert_same_outputs(found, expected):
    """Only the manifest differs, since it names the corpus."""
    manifests = [json.loads(each.pop("records/train.manifest.json")) for each in (found, expected)]
    assert manifests[0]["shards"] == manifests[1]["shards"]
    assert found.keys() == expected.keys()
    assert found == expected


@pytest.fixture(scope="module")
def local_outputs(tmp_path_factory):
    """A raw file that is large enough for several tasks, and what the data commands make of it on disk."""
    place = tmp_path_factory.mktemp("local")
    (place / "raw.jsonl").write_text("".join(json.dumps({"text": each}) + "\n" for each in raw_text(4000)))
    make_records(place / "raw.jsonl", place / "out")
    return place


def test_the_data_commands_give_the_same_bytes_through_any_passing_fault(proxy, port, folder, local_outputs):
    files.upload(str(local_outputs / "raw.jsonl"), f"{folder}/raw/text.jsonl")
    in_turn = itertools.cycle([*[None] * 10, "throttle", *[None] * 12, "drop", *[None] * 14, "cut"])
    proxy.fault = lambda request: next(in_turn)
    make_records(f"{folder}/raw/*.jsonl", f"{folder}/out", num_workers=2)
    assert_same_outputs(stored(port, f"{folder}/out"), on_disk(local_outputs / "out"))
    command("inspect", input_file=f"{folder}/out/records/train", verify=True)


def test_dask_workers_read_a_signed_url_and_write_to_a_bucket(port, folder, local_outputs, tmp_path, capfd):
    import distributed

    files.upload(str(local_outputs / "raw.jsonl"), f"{folder}/text.jsonl")
    key = f"{folder}/text.jsonl".removeprefix(f"s3://{BUCKET}/")
    signed = s3_server.client(port).generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key})
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        make_records(signed, f"{folder}/out", dask_scheduler=cluster.scheduler_address, scratch_dir=tmp_path)
    assert_same_outputs(stored(port, f"{folder}/out"), on_disk(local_outputs / "out"))
    assert "Signature" not in "".join(capfd.readouterr())


def test_only_the_text_column_of_a_parquet_file_is_fetched(proxy, folder, cli, tmp_path):
    texts = raw_text(600)
    draw = random.Random(0)
    table = pyarrow.table({"before": [draw.randbytes(9000) for _ in texts], "text": texts})
    table = table.append_column("after", table["before"])
    pyarrow.parquet.write_table(table, tmp_path / "table.parquet", row_group_size=100)
    files.upload(str(tmp_path / "table.parquet"), f"{folder}/part-0")  # Athena gives its files no extension.
    cli("prepare", input_file=folder, output_file=tmp_path / "remote.txt")
    cli("prepare", input_file=tmp_path / "table.parquet", output_file=tmp_path / "local.txt")
    assert (tmp_path / "remote.txt").read_text() == (tmp_path / "local.txt").read_text()
    assert proxy.bytes_sent < 0.1 * (tmp_path / "table.parquet").stat().st_size


def test_a_set_of_many_shards_is_opened_with_few_requests(proxy, folder, cli, pretrain):  # noqa: F811
    flags = {"input_file": support.CORPUS, "vocab_file": support.VOCAB, "max_seq_length": 32}
    cli("create-data", **flags, output_file=f"{folder}/train", num_shards=60, dupe_factor=20)
    proxy.requests.clear()
    assert len(support.open_records(f"{folder}/train").shards) == 60
    assert len(proxy.requests) < 30


def test_a_file_of_several_parts_arrives_whole_though_a_part_fails(proxy, folder, tmp_path):
    (tmp_path / "large").write_bytes(random.Random(0).randbytes(1 << 20) * 110)
    failures = ["drop"]
    proxy.fault = lambda request: failures.pop() if failures and "partNumber=2" in request.path else None
    files.upload(str(tmp_path / "large"), f"{folder}/large")
    assert not failures
    assert files.sha256(f"{folder}/large") == files.sha256(str(tmp_path / "large"))


def test_a_folder_that_a_console_has_marked_is_an_ordinary_one(port, folder):
    s3_server.client(port).put_object(Bucket=BUCKET, Key=folder.removeprefix(f"s3://{BUCKET}/") + "/")
    files.write_text(f"{folder}/a.txt", "text")
    assert files.walk(folder) == [f"{folder}/a.txt"]


@pytest.mark.parametrize(
    ("variables", "bucket", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, BUCKET, "access was refused (HTTP 403"),
        ({"AWS_ACCESS_KEY_ID": s3_server.READ_ONLY_KEY}, BUCKET, "access was refused (HTTP 403"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, BUCKET, "Unable to locate credentials"),
        ({}, "mistyped", "there is no bucket mistyped"),
    ],
)
def test_an_export_that_could_not_be_written_is_refused_before_training(
    proxy,
    pretrain,  # noqa: F811
    tmp_path,
    monkeypatch,
    variables,
    bucket,
    message,
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in pretrain(export_dir=f"s3://{bucket}/{uuid.uuid4().hex}", status=1).err
    assert not (tmp_path / "run").exists()


def test_an_input_in_a_missing_bucket_is_named(proxy, cli, tmp_path):
    error = cli("prepare", input_file="s3://mistyped/text/*", output_file=tmp_path / "out", status=1).err
    assert "there is no bucket mistyped" in error


def test_a_short_outage_is_waited_out_and_a_long_one_is_no_absence(proxy, folder, monkeypatch):
    files.write_text(f"{folder}/a.txt", "text")
    back_at = time.monotonic() + 2
    proxy.fault = lambda request: "drop" if time.monotonic() < back_at else None
    assert files.glob(f"{folder}/*") == [f"{folder}/a.txt"]

    monkeypatch.setenv(faults.PATIENCE_VARIABLE, "0.5")
    proxy.fault = lambda request: "throttle"
    for ask in (files.exists, files.list_dir, files.walk, files.remove, lambda url: files.glob(f"{url}/**")):
        with pytest.raises(faults.StoreError, match=r"failed for over 0.5 seconds \(HTTP 503"):
            ask(folder)


@pytest.fixture
def remote_flags(folder, inputs, common_flags):  # noqa: F811
    for path in inputs.iterdir():
        files.upload(str(path), f"{folder}/in/{path.name}")
    paths = {"input_file": f"{folder}/in/train", "bert_config_file": f"{folder}/in/config.json"}
    return common_flags | paths | {"output_dir": f"{folder}/run", **LONGER}


LONGER = {
    "num_train_steps": 60,
    "save_checkpoints_steps": 20,
    "save_summary_steps": 5,
    "pack_sequences": True,
}


@pytest.fixture
def start(proxy, tmp_path):
    """Starts `pretrain` as on a machine of its own, whose disk is empty."""
    numbers = itertools.count()

    def start(flags, prepare=shorten_leases, **variables):
        disk = tmp_path / f"disk-{next(numbers)}"
        disk.mkdir()
        variables |= environment(proxy) | {"TMPDIR": str(disk)}
        return support.start_pretraining(tmp_path / "log", flags, environment=variables, prepare=prepare)

    return start


def assert_ends_as_on_disk(start, remote_flags, inputs, tmp_path):  # noqa: F811
    local = {"input_file": inputs / "train", "output_dir": tmp_path / "run"}
    for process in [start(remote_flags), start(remote_flags | local)]:
        assert support.exit_status(process) == 0, (tmp_path / "log").read_text()
    run = remote_flags["output_dir"]
    support.assert_same_weights(support.weights(run), support.weights(tmp_path / "run"))
    assert [(each["mode"], each["step"]) for each in read_history(run)] == [
        (each["mode"], each["step"]) for each in read_history(str(tmp_path / "run"))
    ]


def is_upload_of(request, name):
    return request.method == "PUT" and request.path.endswith(name)


def test_a_run_that_is_killed_in_an_upload_ends_elsewhere_as_on_disk(
    proxy,
    start,
    remote_flags,
    inputs,  # noqa: F811
    tmp_path,
):
    def kill_before_the_index(request):
        if is_upload_of(request, "run/model.ckpt-40.index"):
            os.kill(first.pid, signal.SIGKILL)
            return "drop"
        return None

    proxy.fault = kill_before_the_index
    first = start(remote_flags)
    assert support.exit_status(first) == -signal.SIGKILL, (tmp_path / "log").read_text()
    proxy.fault = lambda request: None
    assert checkpoint.list_steps(remote_flags["output_dir"]) == [20]
    assert_ends_as_on_disk(start, remote_flags, inputs, tmp_path)
    assert "Resuming at step 20" in (tmp_path / "log").read_text()


def test_a_long_outage_stops_a_run_and_it_goes_on_afterwards(
    proxy,
    start,
    remote_flags,
    inputs,  # noqa: F811
    tmp_path,
):
    is_out = threading.Event()

    def fail_from_the_second_checkpoint(request):
        if is_upload_of(request, "run/model.ckpt-40" + checkpoint.DATA_SUFFIX):
            is_out.set()
        return "drop" if is_out.is_set() else None

    proxy.fault = fail_from_the_second_checkpoint
    for _ in range(2):  # The second start meets the outage at once.
        assert support.exit_status(start(remote_flags, BERTSMITH_OUTAGE_SECONDS="1")) == 1
    log = (tmp_path / "log").read_text()
    assert log.count("the store has failed for over 1 seconds") == 2 and "Traceback" not in log
    proxy.fault = lambda request: None
    assert_ends_as_on_disk(start, remote_flags, inputs, tmp_path)
    assert "Resuming at step 20" in (tmp_path / "log").read_text()


def test_an_outage_of_the_records_is_named(proxy, remote_flags, pretrain, tmp_path, monkeypatch):  # noqa: F811
    def fail_once_training_has_begun(request):
        return "throttle" if (tmp_path / "run/metrics.jsonl").exists() else None

    monkeypatch.setenv(faults.PATIENCE_VARIABLE, "0.5")
    proxy.fault = fail_once_training_has_begun
    error = pretrain(input_file=remote_flags["input_file"], num_train_steps=10**6, status=1).err
    assert "/in/train" in error and "the store has failed for over 0.5 seconds (HTTP 503" in error


def stop_by_signal():
    shorten_leases()
    support.raise_signal_at(25, signal.SIGTERM)


def test_a_stop_by_signal_waits_for_the_upload(proxy, start, remote_flags, tmp_path):
    proxy.fault = lambda request: time.sleep(1) if is_upload_of(request, checkpoint.DATA_SUFFIX) else None
    assert support.exit_status(start(remote_flags, stop_by_signal)) == os.EX_TEMPFAIL
    step = checkpoint.last_step(remote_flags["output_dir"])
    assert step >= 25 and f"saved at step {step}" in (tmp_path / "log").read_text()
    assert not list((tmp_path / "disk-0").glob("bertsmith-*"))


def test_a_second_trainer_is_refused(folder, start, remote_flags, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.5)
    with files.exclusive(f"{folder}/run/.lock", refusal=""):
        assert support.exit_status(start(remote_flags)) == 1
    assert "Another trainer is using" in (tmp_path / "log").read_text()
    assert not checkpoint.list_steps(f"{folder}/run")


def test_of_several_that_ask_at_once_at_most_one_gets_a_lock(folder):
    everyone_has_asked = threading.Barrier(4)

    def take(_):
        try:
            with files.exclusive(f"{folder}/.lock", refusal="busy"):
                everyone_has_asked.wait()
                return True
        except BertsmithError:
            everyone_has_asked.wait()
            return False

    assert sum(files.for_each(take, [folder] * 4)) <= 1


@pytest.mark.parametrize("format", ["checkpoint", "huggingface", "onnx", "saved_model"])
def test_a_run_in_a_bucket_is_exported_to_a_bucket(port, folder, cli, tmp_path, format):
    from tests.formats.models import random_model, save_run

    run = save_run(random_model(), f"{folder}/run")
    export = functools.partial(cli, "export", checkpoint=run, format=format)
    for place in (f"{folder}/model", f"{folder}/model", tmp_path / "model"):
        export(export_dir=place)
    assert stored(port, f"{folder}/model").keys() == on_disk(tmp_path / "model").keys()
    support.assert_same_weights(load_model(f"{folder}/model").weights, load_model(tmp_path / "model").weights)


def test_the_tutorials_commands_for_a_cluster_end_in_a_model(folder, tmp_path):
    files.write_bytes(f"{folder}/raw/text.txt", "\n\n".join(raw_text(200)).encode())
    small = {
        "s3://my-bucket": folder,
        "--num_shards=64": "--num_shards=2",
        "--num_shards=256": "--num_shards=2",
        "--model_size=base": "--model_size=tiny",
        "--train_batch_size=256": "--train_batch_size=4",
        "--num_train_steps=1000000": "--num_train_steps=2",
    }
    commands = "\n".join(tutorial.cluster_commands())
    for large_value, small_value in small.items():
        commands = commands.replace(large_value, small_value)
    printed = tutorial.run_in_one_shell([commands], tmp_path)
    assert "read back, and equal to the source" in printed
    assert load_model(str(tmp_path / "my-large-bert")).config.num_hidden_layers == 2
    assert (tmp_path / "curves.png").exists()
