"""Random second segments from the whole corpus, for the price of a few hundred small reads."""

import numpy as np

from bertsmith.data.token_stream import STARTS_SENTENCE, TokenStream

_PAGES, _PAGE_TOKENS, _LONG_SENTENCE = 256, 4096, 256
_LAST_RESORT_WEIGHT = 1e-6


class SegmentPool:
    """A sample of pages of the corpus. Every task draws its own, so together they cover all of it.

    The original picks a document evenly, and then a sentence of it evenly. The pages, and the sentences
    in them, are weighted to give the same odds.
    """

    def __init__(self, stream: TokenStream, max_seq_length: int, rng: np.random.Generator) -> None:
        self._stream, self._rng = stream, rng
        pages, page_weights = self._draw_pages()
        # A segment that starts late in its page runs on past it.
        width = _PAGE_TOKENS + max_seq_length + _LONG_SENTENCE
        tokens = np.zeros((len(pages), width), np.uint32)
        for row, page in zip(tokens, pages.tolist(), strict=True):
            stream.read_into(row, page * _PAGE_TOKENS)
        self.tokens = tokens.ravel()
        self._edges = np.append(np.flatnonzero((self.tokens & STARTS_SENTENCE) != 0), tokens.size)

        # From here on, arrays have an entry for each sentence that starts within a page.
        sentences = np.flatnonzero(self._edges[:-1] % width < _PAGE_TOKENS)
        self._starts = self._edges[sentences]
        rows, columns = np.divmod(self._starts, width)
        self._positions = pages[rows] * _PAGE_TOKENS + columns
        documents = stream.documents_at(self._positions)
        first, end = stream.document_edges[documents], stream.document_edges[documents + 1]
        self._room = np.minimum(end - self._positions, width - columns)

        # One over the number of sentences in the document, estimated from those of it in the page.
        lengths = np.minimum(self._edges[sentences + 1] - self._starts, self._room)
        parts = np.cumsum(np.diff(rows + documents, prepend=rows[0] + documents[0]) > 0)
        weights = (np.bincount(parts, lengths) / np.bincount(parts))[parts] / (end - first)
        weights *= page_weights[rows] / np.bincount(rows, weights)[rows]
        self._weight_before = np.append(0, np.cumsum(weights))

    def _draw_pages(self) -> tuple[np.ndarray, np.ndarray]:
        edges = self._stream.document_edges
        count = len(edges) - 1
        # One point in each 256th of the documents: the whole part says which, the fraction where in it.
        fractions, documents = np.modf((np.arange(_PAGES) + self._rng.random(_PAGES)) * count / _PAGES)
        documents = np.minimum(documents.astype(np.int64), count - 1)
        points = edges[documents] + (fractions * (edges[documents + 1] - edges[documents])).astype(np.int64)
        # The starts of the first and last documents make sure that there is always another to draw from.
        pages, which = np.unique(np.append(points, edges[[0, -2]]) // _PAGE_TOKENS, return_inverse=True)
        return pages, np.bincount(which, [1] * _PAGES + [_LAST_RESORT_WEIGHT] * 2)

    def draw(self, positions: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Starts in `tokens` and lengths of segments for the first segments at `positions` in the corpus.

        Each is from another document, and has whole sentences, at least one, until it is `wanted` long.
        """
        stream = self._stream
        if len(stream.document_edges) > 2:
            documents = stream.documents_at(positions)
            avoided = stream.document_edges[documents], stream.document_edges[documents + 1]
        else:
            avoided = positions - stream.size // 4, positions + stream.size // 4 + 1
        low, high = (self._weight_before[np.searchsorted(self._positions, edge)] for edge in avoided)
        points = self._rng.random(len(positions)) * (low + (self._weight_before[-1] - high))
        points = np.where(points < low, points, high + (points - low))
        drawn = np.searchsorted(self._weight_before[:-1], points, "right") - 1

        starts = self._starts[drawn]
        ends = self._edges[np.searchsorted(self._edges[:-1], starts + np.maximum(wanted, 1))]
        return starts, np.minimum(ends - starts, self._room[drawn])
