"""Checks that a figure can be read."""

from itertools import combinations


def visible_labels(ax, name):
    axis = getattr(ax, f"{name}axis")
    low, high = sorted(axis.get_view_interval())
    ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
    labels = [tick.label1 for tick in ticks if low <= tick.get_loc() <= high]
    return [label for label in labels if label.get_visible() and label.get_text()]


def assert_readable(ax):
    ax.figure.draw_without_rendering()
    page = ax.figure.bbox.padded(1)
    for name in "xy":
        boxes = [label.get_window_extent() for label in visible_labels(ax, name)]
        assert boxes
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
        assert all(page.contains(*box.min) and page.contains(*box.max) for box in boxes)
    assert ax.bbox.width / ax.figure.dpi > 3
