"""Overwritten files, forks, signals and the interpreter's exit. Most cases are programs of their own."""

import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ingot
from ingot import ops

PRELUDE = """
import os, signal, sys, threading, time, traceback
import numpy as np, ingot
from ingot import ops

graph = ingot.Graph()
graph.output("y", ops.matmul(graph.input("x", [None, 256]), np.eye(256, dtype="f") * 2))
doubling = ingot.Engine(graph)

def check(run, rows=64):
    assert (run({"x": np.ones((rows, 256), "f")})["y"] == 2).all()

body = ingot.Graph()
body.input("i", [], "int64")
body.output("goes_on", body.add("Identity", [body.input("condition", [], "bool")])[0])
body.output("next", body.input("total", [], "int64") + 1)
graph = ingot.Graph()
loop_inputs = [graph.input("n", [], "int64"), None, graph.constant(np.array(0))]
graph.output("y", graph.add("Loop", loop_inputs, body=body, carried=1)[0])
counting, FOREVER, THREE = ingot.Engine(graph), {"n": np.array(2**62)}, {"n": np.array(3)}
limits = ingot.limits()
limits.loop_iterations = 2**62
ingot.set_limits(limits)

def keep_doing(work):
    begun = threading.Event()
    def repeat():
        begun.set()
        while True:
            work()
    threading.Thread(target=repeat, daemon=True).start()
    begun.wait()
    time.sleep(0.02)

def in_child(work):
    if (pid := os.fork()) == 0:
        signal.alarm(30)
        work()
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0

def press_ctrl_c_in(work):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        work()
    except KeyboardInterrupt:
        return
    raise AssertionError("the call has ended by itself")
"""


def run_program(text):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(text)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


def expect_success(text):
    done = run_program(text)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("new_size", [None, 10])
def test_a_loaded_engine_outlasts_its_file(tmp_path, new_size):
    table = np.random.default_rng(0).standard_normal((4096, 8), np.float32)
    graph = ingot.Graph()
    graph.output("rows", ops.gather(table, graph.input("ids", [None], np.int64)))
    path = tmp_path / "m.ingot"
    ingot.Engine(graph).save(path)
    model = ingot.load(path)
    path.write_bytes(bytes(new_size or path.stat().st_size))
    assert_array_equal(model.run({"ids": np.array([4000])})["rows"], table[[4000]])


def test_a_child_runs_and_drops_its_parents_contexts():
    expect_success("""
        used, dropped, kept = (ingot.Context(doubling, threads=3) for _ in range(3))
        check(used.run)

        def child():
            global dropped
            dropped = None
            check(used.run)
            assert len(os.listdir("/proc/self/task")) == 3
            in_child(lambda: check(used.run, 100))

        in_child(child)
        check(kept.run)
    """)


def test_a_child_is_not_held_up_by_threads_that_it_lacks():
    expect_success("""
        import itertools
        context, looping, sizes = ingot.Context(doubling, threads=2), ingot.Context(counting), itertools.count(1)
        executable = ingot.Executor(cores=2).prepare(doubling)
        keep_doing(lambda: looping.run(FOREVER))
        keep_doing(lambda: check(context.run, next(sizes) % 100 + 1))  # more sizes than an engine keeps plans
        keep_doing(lambda: check(lambda inputs: executable.submit(inputs).result()))

        def child():
            check(context.run, 200)
            check(lambda inputs: executable.submit(inputs).result(), 300)
            assert looping.run(THREE)["y"] == 3
            os._exit(0)

        for _ in range(10):
            in_child(child)
    """)


def test_a_parents_jobs_stay_its_own():
    expect_success("""
        executor, inputs, calls = ingot.Executor(), {"x": np.ones((1, 256), "f")}, []
        executable = executor.prepare(doubling)
        ended, staged = executable.submit(inputs), executable.submit(inputs, staged=True)
        staged.add_done_callback(calls.append)
        executor.wait()

        def child():
            assert "before the fork" in str(staged.exception()) and not calls
            assert executable.submit(inputs, wait_for=[staged]).exception().code == "cancelled"
            check(lambda inputs: executable.submit(inputs, after=ended).result())
            executor.trigger()
            executor.wait()
            assert (ended.result()["y"] == 2).all() and not calls

        in_child(child)
        executor.trigger()
        check(lambda _: staged.result())
    """)


def test_a_child_is_told_that_its_parent_has_the_gpu():
    if len(ingot.devices()) == 1:
        pytest.skip("needs a GPU")
    expect_success("""
        context = ingot.Context(doubling, "cuda")
        executable = ingot.Executor.partition(2, "cuda")[0].prepare(doubling)
        inputs = {"x": np.ones((1, 256), "f")}
        context.run(inputs), executable.submit(inputs).result()

        def child():
            for use in (
                lambda: context.run(inputs),
                lambda: executable.submit(inputs).result(),
                lambda: ingot.Context(doubling, "cuda"),
                lambda: ingot.Executor("cuda"),
            ):
                try:
                    use()
                    sys.exit("the GPU was used")
                except ingot.Error as error:
                    assert error.code == "device" and "forked" in str(error), error
            assert len(ingot.devices()) == 1
            check(ingot.Context(ingot.Engine.deserialize(doubling.serialize())).run)
            check(ingot.Context(doubling).run)

        in_child(child)
        context.run(inputs), executable.submit(inputs).result()
    """)


@pytest.mark.parametrize(
    "work",
    [
        "check(context.run)",
        "context.run({'x': np.ones((256, 2000), 'f').T})",
        "context.run({'x': SlowTensor()})",
        "looping.run(FOREVER)",
        "check(lambda inputs: executable.submit(inputs).result())",
        "check(lambda inputs: ingot.Executor().prepare(doubling).submit(inputs).result())",
        "ingot.Context(ingot.load('demo/lenet.onnx').engine).prepare()",
    ],
)
def test_the_interpreter_exits_under_a_daemon_thread(work):
    expect_success(f"""
        class SlowTensor:
            def __dlpack__(self, **options):
                time.sleep(0.001)
                return np.ones((1, 256), "f").__dlpack__(**options)

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        context, looping = ingot.Context(doubling), ingot.Context(counting)
        executable, sys.slow_exit = ingot.Executor().prepare(doubling), SlowExit()
        keep_doing(lambda: {work})
    """)


def test_ctrl_c_stops_runs_and_waits():
    expect_success("""
        for device in ("cpu", "reference"):
            context = ingot.Context(counting, device)
            press_ctrl_c_in(lambda: context.run(FOREVER))
            assert context.run(THREE)["y"] == 3

        executor = ingot.Executor(queue_limit=1, wait_when_full=True)
        executable = executor.prepare(counting)
        running, queued = executable.submit(FOREVER), executable.submit(THREE)
        press_ctrl_c_in(executor.wait)
        press_ctrl_c_in(lambda: executable.submit(THREE))
        press_ctrl_c_in(executor.shutdown)
        assert running.exception().code == queued.exception().code == "cancelled"

        keep_doing(lambda: context.run(FOREVER))
        press_ctrl_c_in(lambda: [context.run(THREE) for _ in iter(int, 1)])
    """)


def test_a_signal_handler_that_returns_lets_the_run_go_on():
    expect_success("""
        context, answers = ingot.Context(counting), []

        def handle(*_):
            answers.append(context.run(THREE)["y"])
            if len(answers) == 2:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.01)

        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            context.run(FOREVER)
        except TimeoutError:
            pass
        assert answers == [3, 3]
    """)


@pytest.mark.parametrize("start", ["if executor := ingot.Executor():", "with ingot.Executor() as executor:"])
def test_ctrl_c_ends_a_program_whose_job_is_running(start):
    done = run_program(f"""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        {start}
            job = executor.prepare(counting).submit(FOREVER)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            job.result()
    """)
    assert (done.returncode, done.stderr.split()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")
