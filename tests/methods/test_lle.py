import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.datasets import make_swiss_roll

from neurodr import InputError, LocallyLinearEmbedding


@pytest.fixture(scope="module")
def roll():
    return make_swiss_roll(700, noise=0.05, random_state=0)


def compute_subspace_angle(first, second):
    return np.degrees(subspace_angles(first, second)).max()


def test_lle_matches_scikit_learn_on_swiss_roll(roll):
    training, new = roll[0][:600], roll[0][600:]
    actual = LocallyLinearEmbedding(2).fit(training)
    reference = manifold.LocallyLinearEmbedding(n_neighbors=12, eigen_solver="dense").fit(training)
    assert compute_subspace_angle(actual.embedding_, reference.embedding_) < 0.01
    assert compute_subspace_angle(actual.transform(new), reference.transform(new)) < 0.01


@pytest.mark.parametrize("name", ["frey", "isomap_faces_32"])
def test_lle_matches_scikit_learn_on_faces(name, reference_data):
    images = np.load(reference_data / "faces" / f"{name}.npz")["images"]
    X = images.reshape(len(images), -1).astype(float)
    reference = manifold.LocallyLinearEmbedding(n_neighbors=12, n_components=3, random_state=0)
    actual = LocallyLinearEmbedding(3).fit_transform(X)
    # Frey's whole-number pixels give a tie, which scikit-learn breaks and we do not.
    assert compute_subspace_angle(actual, reference.fit_transform(X)) < 0.2


def test_embedding_is_invariant_to_shift_scale_and_order(roll):
    order = np.random.default_rng(0).permutation(700)
    plain = LocallyLinearEmbedding(2).fit_transform(roll[0])
    moved = LocallyLinearEmbedding(2).fit_transform(1000 * (roll[0][order] + [500, -80, 3]))
    np.testing.assert_allclose(moved, plain[order], atol=1e-4)


def test_radius_graph_recovers_swiss_roll(roll):
    embedding = LocallyLinearEmbedding(2, radius=4.0).fit_transform(roll[0])
    assert abs(spearmanr(embedding[:, 0], roll[1])[0]) > 0.98


def test_unsuitable_radius_message_includes_hint(roll):
    with pytest.raises(
        InputError, match=r"no neighbour within a radius of 0\.1\. Raise the radius"
    ):
        LocallyLinearEmbedding(radius=0.1).fit(roll[0])
    with pytest.warns(UserWarning, match="1 of 701 scans have no neighbour"):
        LocallyLinearEmbedding(radius=4.0).fit(np.vstack([roll[0], [40, 40, 40]]))
    with pytest.raises(InputError, match="Lower the radius"):
        LocallyLinearEmbedding(radius=1e3).fit(roll[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_duplicate_scans_get_identical_coordinates(dtype):
    X = np.random.default_rng(0).random((60, 400)).astype(dtype)
    rows = np.r_[np.arange(60), np.zeros(20, int), np.arange(30)]
    fitted = LocallyLinearEmbedding().fit(X[rows])
    alone = LocallyLinearEmbedding().fit_transform(X)
    np.testing.assert_allclose(fitted.embedding_, alone[rows], atol=1e-3)
    assert "share its coordinates: 50" in fitted.notes_[0]


def test_fit_warns_with_fewer_scans_than_neighbors(roll):
    X = roll[0][:8]
    with pytest.warns(UserWarning, match="as few as 7 .* Lower n_neighbors"):
        embedding = LocallyLinearEmbedding().fit_transform(X)
    np.testing.assert_allclose(embedding, LocallyLinearEmbedding(n_neighbors=7).fit_transform(X))


def test_fit_raises_input_error_with_too_few_distinct_scans(roll):
    with pytest.raises(InputError, match=r"Lower n_components to 2"):
        LocallyLinearEmbedding(3).fit(roll[0][:3])
    with pytest.raises(InputError, match="scans that differ"):
        LocallyLinearEmbedding().fit(np.ones((20, 5)))


def test_fit_warns_for_disconnected_graph():
    X = np.random.default_rng(0).standard_normal((70, 5))
    X[:30] += 100
    with pytest.warns(
        UserWarning, match=r"disconnected\. 2 groups .* 40 and 30.* Raise n_neighbors"
    ):
        fitted = LocallyLinearEmbedding().fit(X)
    assert fitted.details_["graph_pieces"] == 2
    assert "disconnected" in fitted.notes_[0]
    assert not LocallyLinearEmbedding(n_neighbors=35).fit(X).notes_


def test_multiscale_improves_r2_for_weak_wide_effect():
    rng = np.random.default_rng(0)
    y, mask = rng.standard_normal(160), np.ones((72, 72), bool)
    X = 0.08 * np.outer(y, np.arange(mask.size) < 800) + rng.standard_normal((160, mask.size))
    multiscale, plain, unmasked = (
        LocallyLinearEmbedding(**setting).fit(X[:100], y[:100]).score(X[100:], y[100:])
        for setting in ({"mask": mask}, {"mask": mask, "multiscale": False}, {})
    )
    assert plain == unmasked
    assert multiscale > max(plain + 0.2, 0.6)
