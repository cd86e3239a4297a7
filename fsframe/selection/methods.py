"""Collect the methods sentences and references of the components that a run called."""

from collections.abc import Iterable
from typing import Any

import attrs

from fsframe.contracts.citations import describe_component, list_cited_references
from fsframe.data.data import Data
from fsframe.selection.nesting import list_components
from fsframe.selection.result import Result
from fsframe.selection.text.notices import DESCRIPTION_FAILED


def add_methods(result: Result, components: Iterable[Any], data: Data) -> Result:
    """Add the sentences. One that raises is replaced by the default, so that no fit is lost."""
    sentences, references, notices = [], [], list(result.notices)
    for component in components:
        sentence = describe_component(component)
        try:
            if write_sentence := getattr(component, "methods_sentence", None):
                sentence = write_sentence(data, result).strip()
        except Exception as error:
            name = type(component).__name__
            notices.append(DESCRIPTION_FAILED.format(component=name, error=error))
        sentences.append(sentence)
        for cited in list_components(component):
            references += list_cited_references(cited, sentence)
    sentences, references = list(filter(None, sentences)), sorted(set(references))
    return attrs.evolve(result, sentences=sentences, references=references, notices=notices)
