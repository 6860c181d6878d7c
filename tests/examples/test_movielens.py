import re

import pytest

from support.model_files import Uff
from support.plain_layers import seeded, sigmoid
from support.programs import application, assert_keeps_its_inputs, shared


@pytest.fixture
def ranking(tmp_path):
    """Writes a model and the ratings of three users, and returns each one's films, best first."""
    users, items = seeded(3, 4), seeded(20, 4)
    model = Uff()
    for name, table in {"user": users, "item": items}.items():
        model.add(name, "GatherV2", table, model.add(f"{name}_input", "Input", shape=[-1, 1], dtype="int32"), axis=0)
    model.add("dot", "Reduce", model.add("both", "Binary", "user", "item", func="mul"), func="sum", axes=[2])
    model.write(tmp_path / "sampleMovieLens.uff", model.add("prediction/Sigmoid", "Activation", "dot", func="sigmoid"))
    text, best = "", []
    for user, scores in enumerate(sigmoid(users @ items.T)):
        films = list(range(user, 18 + user, 3))
        best.append(sorted(films, key=scores.__getitem__, reverse=True))
        text += f"user : {user}\nitems : {films}\npredicted_max_rating_item : {best[-1][0]}\n"
        text += f"predicted_max_rating_prob : [{scores[best[-1][0]]}]\nTop 10 Ratings:\n1 : 0.5\n#####\n"
    (tmp_path / "movielens_ratings.txt").write_text(text)
    return best


def predictions(text):
    return [[int(word) for word in line.split()] for line in re.findall(r"predicted([ \d]+)", text)]


def test_top_k_and_saved_engine(tmp_path, ranking):
    done = application("movielens", "--data", tmp_path, "-b", 3, "-k", 2, "--save-engine", tmp_path / "m.ingot")
    assert predictions(done.stdout) == [films[:2] for films in ranking]
    for flags in ("--save-engine sampleMovieLens.uff", "--load-engine m.ingot --save-engine m.ingot"):
        assert_keeps_its_inputs(tmp_path, "ingot-movielens", "--data", ".", "-b", 3, *flags.split())
    (tmp_path / "sampleMovieLens.uff").unlink()
    done = application("movielens", "--data", tmp_path, "-b", 1, "--verbose", "--load-engine", tmp_path / "m.ingot")
    expected, predicted = map(float, re.findall(r"\((0\.\d+)\)", done.stdout))
    assert predicted == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ratings_as_windows_saves_them(tmp_path, ranking, encoding):
    path = tmp_path / "movielens_ratings.txt"
    path.write_bytes(path.read_text().strip().replace("\n", "\r\n\r\n").replace(" ", "\t").encode(encoding))
    assert predictions(application("movielens", "--data", tmp_path, "-b", 3).stdout) == [films[:1] for films in ranking]


def test_mistakes(tmp_path, ranking):
    path = tmp_path / "movielens_ratings.txt"
    clean = path.read_text()

    def outcome(old, new, users=3):
        path.write_text(clean.replace(old, new, 1))
        done = application("movielens", "--data", tmp_path, "-b", users, status=1)
        return done.stdout + done.stderr

    assert "2 of 3 users match" in outcome(f"item : {ranking[0][0]}\n", "item : 99\n")
    assert "has 3 users, but -b asks for 4" in outcome("", "", users=4)
    assert "line 2: 'x' is not" in outcome("[0,", "[x,")
    assert "user 1 has 6 items, but the first has 5" in outcome("[0,", "[")
    assert "out of range" in outcome("[0,", "[20,")


def test_trained_model():
    done = application("movielens", "--data", shared("data/movielens"), "-b", 128)
    assert predictions(done.stdout)[:5] == [[273], [133], [792], [23], [134]]
    assert "128 of 128 users match" in done.stdout
