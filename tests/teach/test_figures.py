"""What every figure shares."""

import matplotlib.pyplot as plt

from specbook.teach.figures import charts, memory
from specbook.teach.figures.style import as_png
from specbook.teach.figures.trees import places, roles
from specbook.theory import Device


def test_a_log_axis_is_labelled_with_plain_numbers():
    figure, axes = plt.subplots()
    axes.loglog([1, 1000], [2, 5])
    as_png(figure)
    assert {"1", "10", "1000"} <= {label.get_text() for label in axes.get_xticklabels()}
    assert not any("$" in label.get_text() for label in axes.get_yticklabels(which="both"))


def drawn_by(module, monkeypatch):
    """A list that gets the axes of each figure that `module` shows."""
    shown = []

    def show(figure, alt):
        as_png(figure)
        shown.append(figure.axes[0])

    monkeypatch.setattr(module, "show", show)
    return shown


def test_a_log_axis_that_holds_one_power_of_ten_has_several_labels(monkeypatch):
    shown = drawn_by(charts, monkeypatch)
    charts.lines({"a curve": {1: 15, 100: 300}}, "tokens", "milliseconds", log=True)
    assert {"20", "50", "100", "200"} <= {each.get_text() for each in shown[0].get_yticklabels()}


def test_a_rooflines_labels_face_away_from_the_other_line_where_the_two_cross(monkeypatch):
    shown = drawn_by(memory, monkeypatch)
    points = {"flat": {1: (1, 12e9), 4: (4, 20e9)}, "steep": {1: (1, 10e9), 4: (4, 40e9)}}
    memory.roofline(Device("a CPU", 1e9, 20e9, 200e9), points)
    _ridge, *labels = shown[0].texts
    assert [label.xyann[1] > 0 for label in labels] == [True, False, False, True]


def test_a_point_inside_a_pile_is_labelled_on_the_other_side_from_it(monkeypatch):
    shown = drawn_by(memory, monkeypatch)
    points = {"pile": {1: (1, 10e9), 4: (1, 12e9)}, "line": {1: (1, 11e9), 4: (4, 40e9)}}
    memory.roofline(Device("a CPU", 1e9, 20e9, 200e9), points)
    _ridge, pile, point, _ = shown[0].texts
    assert pile.xyann[1] < 0 < point.xyann[1]


def test_no_two_nodes_of_a_tree_share_a_place():
    at = places([-1, -1, 0, 0, 1, 3])
    assert at == {-1: (0, 0), 0: (1, 0), 2: (2, 0), 3: (2, 1), 5: (3, 1), 1: (1, 2), 4: (2, 2)}


def test_only_a_node_that_was_reached_is_drawn_as_rejected():
    assert roles([-1, -1, 0, 1], path=[1]) == ["rejected", "kept", "unused", "rejected"]
