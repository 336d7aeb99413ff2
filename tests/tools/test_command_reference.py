from command_reference import PAGE, page, section

from capzoo.cli.parsing import command_parser


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `python tools/command_reference.py`."


def test_a_section_has_the_arguments_and_options_of_its_parser():
    parser = command_parser("pull", "Get it.")
    parser.add_argument("MODEL", help="a name")
    for names in (["-c", "--config"], ["--data"], ["--data.root"], ["--data.images"], ["--beam"], ["--top"]):
        parser.add_argument(*names)
    shared = {"the searches": ["--beam", "--top"], "the others": ["--config", "--absent"]}
    assert section("pull", parser.format_help(), shared).splitlines()[2:] == [
        "Get it. See [the guide](registry.md).",
        "",
        "- `MODEL`: a name",
        "- Options: `--config`, `--data.*`, and the searches",
    ]
