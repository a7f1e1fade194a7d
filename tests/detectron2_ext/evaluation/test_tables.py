from detectron2_ext.evaluation.tables import format_table


def test_cells_stay_text_and_wide_characters_line_up():
    assert format_table(["class", "AP"], [["007", "1.50"], ["猫と犬", 10]]).splitlines() == [
        "class     AP",
        "007     1.50",
        "猫と犬    10",
    ]
