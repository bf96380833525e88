"""`bertsmith run` and `enable`. They change a process for good, so each test has one of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.estimator.test_porting import START, script_in_the_docs
from tests.tf1.forking import forking

ROOT = Path(__file__).parents[2]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))


def python(folder, *words):
    environment = {name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"}
    return subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def forked():
    with forking(sys.executable, "bertsmith") as run:
        yield run


@pytest.fixture
def run(forked, tmp_path):
    def run(script, files=None, status=0):
        write(tmp_path, {"script.py": script, **(files or {})})
        return forked(tmp_path, "script.py", status=status)

    return run


@pytest.mark.parametrize("target", [["fork/script.py"], ["-m", "fork.script"]])
@pytest.mark.parametrize("ending", ["pass", "sys.exit(7)", "open('absent')"])
def test_arguments_output_and_status_are_those_under_python(target, ending, tmp_path):
    script = f"""
        import os, sys
        print(__name__, os.path.abspath(sys.argv[0]), sys.argv[1:], sys.path[0], "tensorflow" in sys.modules)
        print("a note", file=sys.stderr)
        {ending}
    """
    write(tmp_path, {"fork/script.py": script})
    words = [*target, "--help", "-m", "two words", "--flagfile=absent"]
    ours, plain = python(tmp_path, "-m", "bertsmith", "run", *words), python(tmp_path, *words)
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    ours, plain = ours.stderr.splitlines(), plain.stderr.splitlines()
    assert (ours[0], ours[-1]) == (plain[0], plain[-1])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "There is no script absent.py"),
        (["-m", "absent.script"], "There is no module absent.script"),
        (["-m", "fork.absent"], "There is no module fork.absent"),
        (["-m", "fork/script.py"], "There is no module fork/script.py"),
        (["-m", "fork.script.py"], "There is no module fork.script.py"),
        (["-m", ".fork"], "There is no module .fork"),
        (["-m", "bert.run_classifier"], "pip install bert-tensorflow"),
        (["book.ipynb"], "bertsmith.tf1.enable()"),
    ],
)
def test_what_cannot_be_run_is_explained(words, message, forked, tmp_path):
    write(tmp_path, {"fork/script.py": "", "book.ipynb": "{}"})
    (line,) = forked(tmp_path, *words, status=1).splitlines()
    assert line.startswith("error: ") and message in line


def test_a_notebook_gets_it_from_one_call_and_not_from_importing(tmp_path):
    program = """
        import builtins, os, sys
        before = builtins.__import__, list(sys.meta_path), dict(os.environ)
        from bertsmith import tf1
        tf1.enable
        assert before == (builtins.__import__, sys.meta_path, os.environ)

        for name, module in [("tf_keras", None), ("tensorflow", sys)]:
            sys.modules[name] = module
            try:
                tf1.enable()
            except ValueError as error:
                print(error)
            del sys.modules[name]

        tf1.enable(), tf1.enable()
        import tensorflow as tf
        ones = tf.layers.dense(tf.ones([1, 3]), 1, kernel_initializer=tf.ones_initializer())
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            print(session.run(ones), ones.shape[-1].value)
    """
    done = python(tmp_path, "-c", textwrap.dedent(program))
    no_extra, too_late, result = done.stdout.splitlines()
    assert "pip install '.[tf1]'" in no_extra and "Restart" in too_late and result == "[[3.]] 1"
    assert "disable_resource_variables" not in done.stderr


def test_own_modules_get_tensorflow_1_in_every_spelling_and_libraries_get_their_own(run):
    script = """
        import sys
        sys.path += ["site", "elsewhere"]
        import tensorflow, library, own, bert.installed
        import tensorflow.compat.v1 as tf
        import tensorflow.compat.v2 as v2
        import tensorflow.contrib.slim as slim
        import tensorflow.keras.backend as backend
        from tensorflow.compat.v1 import estimator
        from tensorflow.contrib import tpu, seq2seq
        from tensorflow.contrib.crf import *
        from tensorflow.python.estimator.model_fn import EstimatorSpec
        from tensorflow.python.ops import math_ops, variable_scope
        from tensorflow.python.tools import inspect_checkpoint

        assert tensorflow is tf is tf.compat.v1 is own.tf is bert.installed.tf and tf.__version__ < "2"
        assert tpu.TPUEstimator is estimator.tpu.TPUEstimator and EstimatorSpec is tf.estimator.EstimatorSpec
        assert crf_decode is tf.contrib.crf.crf_decode and backend.get_session and not hasattr(v2, "Session")
        assert variable_scope.variable(1).name == "Variable:0" and not hasattr(tf, "invented")
        assert library.tf is sys.modules["tensorflow"] and library.tf.__version__ > "2"
        assert not any(hasattr(each, "contrib") for each in (library.tf, library.tf.compat.v1))
        assert not hasattr(sys.modules[variable_scope.__name__], "variable")
        print("checked")
    """
    modules = ["site/library.py", "site/bert/installed.py", "elsewhere/own.py"]
    files = dict.fromkeys(modules, "import tensorflow as tf") | {"site/library-1.dist-info/METADATA": ""}
    assert "checked" in run(script, files)


def test_a_module_that_pip_installed_gets_it_when_it_is_the_one_to_run(forked, tmp_path):
    files = {"fork/script.py": "from fork import model", "fork-1.dist-info/METADATA": ""}
    write(
        tmp_path, files | {"fork/model.py": "import tensorflow as tf; print(tf.estimator.ModeKeys.PREDICT)"}
    )
    assert "infer" in forked(tmp_path, "-m", "fork.script")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "bertsmith.model.bert"),
        ({"bert/README.md": "A submodule that was never fetched."}, "bertsmith.model.bert"),
        ({"modeling.py": "class BertModel: pass"}, "modeling"),
        ({"bert/modeling.py": "class BertModel: pass"}, "bert.modeling"),
    ],
)
def test_a_scripts_own_modeling_wins_over_ours(files, expected, run):
    script = """
        from bert import modeling
        from bert.tokenization import FullTokenizer
        print(modeling.BertModel.__module__, FullTokenizer.__module__)
    """
    assert run(script, files).split() == [expected, "bertsmith.tokenization"]


def test_a_modeling_that_builds_on_berts_gets_ours(run):
    files = {"modeling.py": "from bert.modeling import *\nOWN = 1"}
    assert run("import modeling; print(modeling.OWN, modeling.gelu.__name__)", files).split() == ["1", "gelu"]


@pytest.mark.parametrize("path", [[], [str(ROOT)]], ids=["installed", "in a checkout"])
def test_our_optimization_gives_ops_that_follow_the_formula(path, run):
    script = f"""
        import sys
        sys.path[:] = {path} + [entry for entry in sys.path if entry != {str(ROOT)!r}]
        import optimization, tensorflow as tf

        first, second = (tf.get_variable(name, initializer=2.0) for name in ("kernel", "other"))
        scheduled = optimization.create_optimizer(3 * first, 0.1, 10, 0, False)
        plain = optimization.AdamWeightDecayOptimizer(learning_rate=0.5).minimize(3 * second)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            session.run(tf.group(scheduled, plain))
            print(*session.run([first, second, tf.train.get_global_step()]))
    """
    adam = 0.1 / 0.001**0.5  # The first step's direction, without bias correction.
    found = [float(word) for word in run(script).split()[-3:]]
    assert found == pytest.approx([2 - 0.1 * (adam + 0.01 * 2), 2 - 0.5 * adam, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tf.contrib.seq2seq.sequence_loss(1, 2)", "tf.contrib.seq2seq.sequence_loss is gone"),
        ("tf.contrib.layers.fully_connected(1)", "tf.contrib.layers.fully_connected is gone"),
        ("class Own(tf.contrib.rnn.LSTMBlockCell): pass", "tf.contrib.rnn.LSTMBlockCell is gone"),
        ("'train' == tf.contrib.learn.ModeKeys.TRAIN", "tf.contrib.learn.ModeKeys.TRAIN is gone"),
        ("tf.estimator.DNNClassifier([])", "tf.estimator.DNNClassifier is gone"),
        ("return tf.contrib.text.skip_gram_sample(row)", "tf.contrib.text.skip_gram_sample is gone"),
        ("tf.contrib.tpu.TPUEstimator(print, use_tpu=True)", "port the script to bertsmith.estimator"),
        ("from bert import run_squad", "There is no module bert.run_squad"),
    ],
)
def test_what_we_lack_gets_one_message_with_its_line(line, message, run):
    calling = "tf.data.Dataset.range(1).map(own.use)" if "row" in line else "own.use(0)"
    own = f"import tensorflow as tf\ndef use(row):\n    {line}\n"
    output = run(f"import own, tensorflow as tf\n{calling}", {"own.py": own}, status=1)
    assert "Traceback" not in output and "own.py, line 3: " in output.splitlines()[-1]
    assert output.splitlines()[-1].startswith("error: ") and message in output


def test_no_tpu_resolver_is_the_real_one(run):
    """They are not called, since the real one would look for a cloud."""
    script = """
        import tensorflow as tf
        from bertsmith.tf1.estimator.tpu import TPUClusterResolver as ours
        print([each.cluster_resolver.TPUClusterResolver is ours for each in (tf.contrib, tf.distribute)])
    """
    assert "[True, True]" in run(script)


def test_the_script_that_the_docs_port_runs_as_it_was(forked, tmp_path):
    write(tmp_path, {"script.py": script_in_the_docs("-")})
    output = forked(tmp_path, "script.py", START / "bert_config.json", START / "start", "run")
    assert "\n1.0 " in f"\n{output}"
