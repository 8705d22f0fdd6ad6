"""Takes in the registry's tables that only invoices use, whenever the formulas are compiled."""

from meterlake.accounting import currencies
from meterlake.accounting.records import UNALLOCATED
from meterlake.config.settings import Settings
from meterlake.frames.keys import SEPARATOR
from meterlake.registry import corrections, folder, one_off_charges
from meterlake.registry.addresses import Addresses
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction


def known_tenants(transaction: Transaction) -> set[tuple[str, str]]:
    """The building and sign of each tenant that is in registry/tenants."""
    keys = (key.split(SEPARATOR) for key in transaction.files(tables.FORMULAS).read(None, []).keys.to_pylist())
    return {(building, sign) for layer, building, sign, _ in keys if layer == "tenantdata" and sign != UNALLOCATED}


def sync(transaction: Transaction, settings: Settings) -> None:
    """Store the registry's one-off charges, and validate its addresses and corrections.

    Addresses and the reasons for corrections are not stored here. They enter the lake with the invoice that prints
    them.
    """
    charges = []
    if folder.mentions(settings.folder, "addresses", "corrections", "one_off_charges"):
        corrections.load(settings)
        tenants = known_tenants(transaction) | {tenant for tenant in Addresses(settings).rows if tenant[0]}
        charges = one_off_charges.load(settings, tenants, currencies.decimals(settings.currency))
    table = tables.ONE_OFF_CHARGES
    if charges or transaction.tables[table.name].files:
        new = parquet.from_records(table, charges)
        if parquet.to_records(table, new) != transaction.records(table):
            transaction.clear(table)
            transaction.put(table, new)
