"""Draws random second segments from the whole corpus, for the price of a few hundred small reads."""

from typing import NamedTuple

import numpy as np

from bertsmith.data.token_stream import TokenStream, sentence_edges

_PAGES = 256
_PAGE_TOKENS = 4096
_LONG_SENTENCE_TOKENS = 256
_LAST_RESORT_WEIGHT = 1e-6


class Segments(NamedTuple):
    """Runs of consecutive tokens. Both arrays are [n]."""

    start: np.ndarray
    length: np.ndarray


class SegmentPool:
    """A sample of pages of the corpus. Every task draws its own, so together they cover all of it.

    The original picks a document evenly, and then a sentence of it evenly. The pages, and the sentences
    in them, are weighted to give the same odds.
    """

    def __init__(self, stream: TokenStream, max_seq_length: int, rng: np.random.Generator) -> None:
        self._stream = stream
        self._rng = rng
        pages, page_weights = self._draw_pages()
        # Each page is read with what follows it, since a segment that starts late in it runs on.
        row_width = _PAGE_TOKENS + max_seq_length + _LONG_SENTENCE_TOKENS
        page_tokens = np.zeros((len(pages), row_width), np.uint32)
        for row, page in zip(page_tokens, pages.tolist(), strict=True):
            stream.read_into(row, page * _PAGE_TOKENS)
        self.tokens = page_tokens.ravel()
        self._edges = sentence_edges(self.tokens)

        # From here on, arrays have an entry for each sentence that starts within a page.
        sentences = np.flatnonzero(self._edges[:-1] % row_width < _PAGE_TOKENS)
        self._starts = self._edges[sentences]  # These are indices into `self.tokens`.
        rows, columns = np.divmod(self._starts, row_width)
        self._positions = pages[rows] * _PAGE_TOKENS + columns  # These are positions in the stream.
        documents = stream.documents_at(self._positions)
        document_starts, document_stops = stream.document_bounds(documents)
        # A segment ends with its document, or with what has been read.
        self._max_lengths = np.minimum(document_stops - self._positions, row_width - columns)

        # A sentence's weight is one over the number of sentences in its document. That number is estimated
        # from the mean length of those that are in the same page.
        lengths = np.minimum(self._edges[sentences + 1] - self._starts, self._max_lengths)
        row_and_document = rows + documents  # Neither falls, so the sum grows where either does.
        groups = np.cumsum(np.diff(row_and_document, prepend=row_and_document[0]) > 0)
        mean_lengths = np.bincount(groups, lengths) / np.bincount(groups)  # [groups]
        weights = mean_lengths[groups] / (document_stops - document_starts)
        # The sentences of a page share its weight.
        weights *= page_weights[rows] / np.bincount(rows, weights)[rows]
        self._weight_before = np.append(0, np.cumsum(weights))

    def _draw_pages(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of the pages in ascending order, and how often each was drawn."""
        stream = self._stream
        # One point is drawn in each 256th of the documents. Its whole part says which document it is in,
        # and its fraction says where in that.
        points = (np.arange(_PAGES) + self._rng.random(_PAGES)) * stream.document_count / _PAGES
        fractions, whole_parts = np.modf(points)
        documents = np.minimum(whole_parts.astype(np.int64), stream.document_count - 1)
        starts, stops = stream.document_bounds(documents)
        positions = starts + (fractions * (stops - starts)).astype(np.int64)
        # The starts of the first and last documents make sure that there is always another to draw from.
        positions = np.append(positions, stream.document_edges[[0, -2]])
        weights = [1] * _PAGES + [_LAST_RESORT_WEIGHT] * 2
        pages, page_indices = np.unique(positions // _PAGE_TOKENS, return_inverse=True)
        return pages, np.bincount(page_indices, weights)

    def draw(self, positions: np.ndarray, wanted_lengths: np.ndarray) -> Segments:
        """Returns a segment of `self.tokens` for each first segment, given its position in the stream.

        It is from another document, and has whole sentences, at least one, until it has the wanted length.
        """
        stream = self._stream
        if stream.document_count > 1:
            avoid_from, avoid_to = stream.document_bounds(stream.documents_at(positions))
        else:  # Distant parts of the only document stand in for other documents.
            avoid_from = positions - stream.size // 4
            avoid_to = positions + stream.size // 4 + 1

        # The sentences to avoid are the interval [low, high) of the summed weights. A point is drawn from
        # what remains without it, and steps over the interval if it is not below it.
        low = self._weight_before[np.searchsorted(self._positions, avoid_from)]
        high = self._weight_before[np.searchsorted(self._positions, avoid_to)]
        points = self._rng.random(len(positions)) * (low + (self._weight_before[-1] - high))
        points = np.where(points < low, points, high + (points - low))
        drawn = np.searchsorted(self._weight_before[:-1], points, "right") - 1

        starts = self._starts[drawn]
        stops = self._edges[np.searchsorted(self._edges[:-1], starts + np.maximum(wanted_lengths, 1))]
        return Segments(starts, np.minimum(stops - starts, self._max_lengths[drawn]))
