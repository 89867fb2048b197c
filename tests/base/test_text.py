import pickle

from svdcodec.base.text import Option, OptionMessage, escape_control_characters


def test_control_characters_and_surrogates_are_escaped():
    assert escape_control_characters("Zoë\x1b[2J\n\u202e\udcff") == "Zoë\\x1b[2J\\n\\u202e\\udcff"


def test_options_are_keywords_in_python_and_flags_on_the_command_line():
    name = "max_error={}.png"
    message = OptionMessage(t"{name!r} {1234:,}: {Option('partial', True)} {Option('layout', 'plane')} {Option('a_b')}")
    assert message == "'max_error={}.png' 1,234: partial=True layout=\"plane\" a_b"
    assert message.command_line_text == "'max_error={}.png' 1,234: --partial --layout plane --a-b"
    assert str(pickle.loads(pickle.dumps(ValueError(message)))) == message
