"""Turns invoices into PDFs with Typst."""

import datetime as dt
import json
import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import noto_cjk_sans_otc
import typst

from meterlake.config.settings import Invoices
from meterlake.core import progress
from meterlake.core.errors import UsageError
from meterlake.invoices.content import for_template
from meterlake.invoices.lines import Invoice

BUILT_IN_TEMPLATE = Path(__file__).with_name("invoice.typ")
FONTS = "fonts"
"""The project's folder for further fonts."""
_STANDARD: "typst.PDFStandard" = "a-2b"
"""PDF/A is for keeping. It also makes Typst refuse a character that no font has, rather than print an empty box."""
_CONTROL_CHARACTERS = re.compile(r"\\\\|\\[bfrt]|\\u00[01][0-9a-f]")
"""As JSON writes them. An escaped backslash is matched too, so that what follows it is not taken for an escape."""

INVOICES_PER_THREAD = 20
"""Each thread loads the fonts for itself, which pays only with about this many invoices to set."""


class Typesetter:
    def __init__(self, folder: Path, options: Invoices) -> None:
        self.options = options
        self.font_folder = folder / FONTS
        self.template = folder / Path(options.template).expanduser() if options.template else BUILT_IN_TEMPLATE
        if not self.template.is_file():
            remedy = f"To start your own, copy {BUILT_IN_TEMPLATE} there."
            raise UsageError("There is no such template", str(self.template), remedy)
        self.fonts = typst.Fonts(font_paths=[Path(noto_cjk_sans_otc.__file__).parent, self.font_folder])

    def pdfs(self, invoices: list[Invoice]) -> list[bytes]:
        """In the same order. The same invoice gives the same bytes."""
        progress.begin("printing")
        size = max(INVOICES_PER_THREAD, math.ceil(len(invoices) / (os.cpu_count() or 1)))
        batches = [invoices[start : start + size] for start in range(0, len(invoices), size)]
        with ThreadPoolExecutor() as pool:
            return [document for batch in pool.map(self._batch, batches) for document in batch]

    def _batch(self, invoices: list[Invoice]) -> list[bytes]:
        compiler = typst.Compiler(self.template, root=self.template.parent, font_paths=self.fonts)
        return [self._pdf(compiler, invoice) for invoice in progress.counted(invoices, len(invoices), "", "")]

    def _pdf(self, compiler: typst.Compiler, invoice: Invoice) -> bytes:
        data = json.dumps(for_template(invoice, self.options), ensure_ascii=False)
        data = _CONTROL_CHARACTERS.sub(lambda found: found[0] if found[0] == "\\\\" else " ", data)
        dated = dt.datetime.fromisoformat(invoice.date).replace(hour=12, tzinfo=dt.UTC)
        try:
            document = compiler.compile(
                format="pdf", sys_inputs={"invoice": data}, pdf_standards=_STANDARD, pdf_tags=False, timestamp=dated
            )
        except typst.TypstError as error:
            cause = f"The invoice of {invoice.building}/{invoice.tenant_sign} cannot be printed: {error.message}"
            if "could not be displayed" in error.message:
                remedy = f"Put a font that has this character in {self.font_folder}, or install one."
                raise UsageError(cause, "", remedy) from error
            raise UsageError(cause, str(self.template), f"Correct the template.\n{error.diagnostic}") from error
        assert isinstance(document, bytes)
        return document
