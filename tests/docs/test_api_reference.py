import inspect

from tests.docs import api_reference


def test_the_page_is_current():
    assert api_reference.PAGE.read_text() == api_reference.render_page(), "run `make docs`"


def test_every_public_function_documents_its_parameters_result_and_an_example():
    for name, value in api_reference.list_public_objects().items():
        sections = {section.kind.value: section.value for section in api_reference.parse_sections(value)}
        assert "text" in sections, name
        if inspect.isfunction(value):
            documented = {
                part.strip(" *") for item in sections.get("parameters", ()) for part in item.name.split(",")
            }
            assert documented == set(api_reference.get_parameters(value)), name
            assert "returns" in sections, name
            assert "examples" in sections or name == "regsweep.Driver.run", name  # its class has the example
