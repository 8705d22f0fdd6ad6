"""The words that utilities' headers and labels use, by meaning. A word is only a hint that the rows must confirm."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=2**15)
def plain(text: str) -> str:
    """Return `text` as lower-case words without accents, with one space between them.

    >>> plain("OpnameDatum"), plain("Zählerstand_T1 (kWh)"), plain("reading2")
    ('opname datum', 'zahlerstand t 1 kwh', 'reading 2')
    """
    text = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", text)
    return " ".join(re.findall(r"[^\W_]+|[$€£¥%°]", text.casefold()))


class Words:
    """Patterns for whole words, and for parts of words as in German, Dutch and Chinese compounds.

    >>> "End Time" in END, "Weekend" in END, "Stromverbrauch" in USAGE
    (True, False, True)
    """

    def __init__(self, whole: str, parts: str = "") -> None:
        self._pattern = "|".join([rf"(?<![a-z])(?:{whole})(?![a-z])", *filter(None, [parts])])

    def __contains__(self, text: str) -> bool:
        return bool(re.search(self._pattern, plain(text)))


TIME = Words("day|dag|tag|ts|dt|data|dia|jour|month|epoch|unix|utc|start|end", "time|dat[eu]|zeit|tijd|fecha|日期|时间")
START = Words("from|van|vanaf|von|ab|debut|desde|inicio|inizio|dal|od|fra|fran", "start|begin|开始|起始")
END = Words(
    "end|ending|ends|he|to|until|till?|tot|bis|ende|fin|fine|fim|hasta|do|stop|slut",
    "^end(?:time|date|zeit|dat)|^eind|结束|截止|终止",
)
BILL = Words("bill|billing|invoice|statement|read|reading", "rechnung|factu|账单|抄表")
REVISED = Words("due", "revis|updat|creat|modif|exported|insert|download|更新|创建|入库")
HOUR = Words("hours?|hr|he|hora|ora|heure|uur|stunde|godzina|hodina", "小时")
PERIOD = Words("period[eo]?|interval|slot|quarter|sp|hh", "时段|点号")
RESOLUTION = Words("period[eo]?|interval|granularity|aggregation", "timeperiod|resolu|auflosung|粒度")
DATE_PARTS = (
    Words("^(?:year|yr|yyyy|jahr|jaar|annee|anno|ano|rok)$", "^年份?$"),
    Words("^(?:month|mo|monat|maand|mois|mese|mes)$", "^月份?$"),
    Words("^(?:day|dd|day of month|tag|dag|jour|giorno|dia)$", "^日$"),
)
MINUTE = Words("^(?:minute|min|minuut|minuto)$", "^分钟?$")
CALENDAR = Words(
    "^(?:year|month|week|day|hour|minute|quarter|weekday|day of \\w+|jahr|monat|jaar|maand|nsm|row|no|nr|unnamed 0)$|"
    "days|duration|length|seconds|minutes|epoch|unix|timestamp|offset|dst|pas|timezone",
    "序号|天数",
)

METER = Words(
    "(?:meter|device|sensor|zahler|compteur|contador) ?(?:id|no|nr|number|nummer|name|code|point|serial.*)?$|"
    "serial|ean|nmi|mpan|mprn|esi ?id|cups|prm|pdl|pod|cpe|icp|gsrn|malo|(?:service|metering|usage) ?point.*",
    "^eancode|zahlpunkt|messlokation|marktlokation|表号|电表$|表计|设备|资产编号|计量点",
)
ID = Words("id|account|number|nummer|code|premise|contract|customer|site|building|postcode|zip", "户号|编号|编码")
BUILDING = Words(
    "^(?:building|gebaude|gebouw|batiment|edificio)(?: (?:id|name|no|nr|number|code))?$",
    "^(?:建筑|楼宇|楼栋)(?:名称|编号|号)?$",
)
CHANNEL = Words(
    "channel|register|direction|obis|phase|tariff?|type|flow|richtung|quantity|suffix", "方向|费率|相别|类型"
)
CODE = Words("code|type|kind|class|mode|id|typ|tipo", "类型|编码")
UNIT = Words("units?|uom|unite|eenheid|einheit|unidade?|unita|enhet|enhed|jednotka", "单位|masseinheit")
MULTIPLIER = Words("multiplier|(?:ct|pt) ratio|wandlerfaktor|^(?:factor|faktor|scale)$", "倍率")
STATUS = Words(
    "flags?|version|notes?|comments?|estado|error|valid",
    "stat[ou]s|statut|qualit|kwalit|calidad|validat|estimat|geschat|interpolat|metodo|状态|备注",
)
ESTIMATE = Words("^(?:e|est)$", "^estim|(?<!nicht )geschat|^stimat|^substit|^interpol|^ersatz|^估")
MEASURED = Words(
    "^(?:a|r|w|actual|real|reel(?:le)?|reale|measured|metered|valid|valide|validated|gevalideerd|ok|good|normal|no|n|false|0)$",
    "(?<![a-z])(?<!nicht )(?:gultig|gemessen|gemeten|wahrer wert)|^正常$|^有效$",
)
REMARK = Words("notes?|comments?|version", "备注")
INVALID = Words("^(?:invalid|missing|no data|ungultig|ongeldig|invalide)$", "^无效$")
YES = Words("^(?:1|x|y|yes|true|ja|oui|si)$")

MONEY = Words(
    "[$€£¥]|eur|euros?|usd|gbp|chf|sek|nok|dkk|aud|cad|pln|czk|pence|cents?|tax|vat|btw|fees?|"
    "amount due|bill amount|importe|cout|prix|pris|spot|spend|revenue|income|earnings|savings?",
    "cost|price|kost|preis|prijs|preci?o|prezzo|bedrag|betrag|montant|电费|金额|单价|电价|水费",
)
MAYBE_MONEY = Words("rate|(?<!battery )charges?$|ct")
"""Words that mean money unless the header has a unit, as "Night rate (kWh)" and "CT1 (W)" do."""
LEVEL = Words(
    "°|%|temp|co 2|pf|soc|cos|current$|current l|amps?|flow rate|level|speed|rssi|signal|factor|ratio|hdd|cdd",
    "temperat|humid|feucht|volt|spannung|frequen|pressure|druck|occupan|irradia|calori|brennwert|weather|percent|"
    "温度|湿度|电压|电流|压力|频率|因数",
)
STATE = Words("bool|open|on|off|switch|running|alarm", "开关")
POWER = Words("power|demand|potenza|potencia|puissance", "leistung|vermogen|功率|负荷|需量")
NOT_A_MEAN = Words("max|min|maxim\\w+|minim\\w+|peak demand|peak power|inst|instant\\w*|momentan\\w*", "最大|最小|瞬时")
MEAN = Words("mean|avg|average|moyenne|media", "mittel|gemiddeld|平均")
USAGE = Words(
    "use|used|cons|usage|gas|gaz|water|wasser|heat|pv|solar|yield|volume|delivered|received|offtake|afname|net",
    "consum|consom|verbr|forbr|energ|electri|elektri|strom|stroom|import|export|produ|generat|levering|inje[ck]|bezug|"
    "einspeis|erzeug|ertrag|opwek|prelie|immiss|spotreb|zuzycie|kulutus|电量|用量|用电|用水|用气|电能|有功",
)
VALUE = Words("^(?:value|valeur|valore?|wert|waarde|wartosc|varde|verdi|arvo)$", "^数?值$")
REGISTER = Words(
    "readings?|reads?|register|counter|lectura|leitura|lettura|lifetime|odometer", "stand(?![a-z])|^stand "
)
CUMULATIVE = Words("index", "cumul|kumul|zahlerstand|meterstand|示数|示值|表码|表底|读数|累计")
PREVIOUS = Words(
    "prev|previous|prior|opening|start|begin|old|vorige|alt|debut|ancien|precedente?|anterior|inicial|iniziale",
    "beginstand|anfangs|上期|上次|上月|起始|起码",
)
NET = Words("net|netto|saldo", "净")
BALANCE = Words("balance|credit|remaining", "prepa|guthaben|余额|剩余")
TOTAL = Words("totals?|totale|totaal|sum|summe|gesamt|som", "合计|总计|总和|小计")
OUTWARD = Words(
    "out|received|surplus|feed|returned|sold", "export|inje[ck]|terug|einspeis|generat|produ|immiss|excedent|反向|上网"
)
