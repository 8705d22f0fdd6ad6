"""The Chinese names of the registry's columns and words, and the names that only resemble a column's."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache

from meterlake.core.data_types import DataType
from meterlake.formats.header import fold

_COLUMNS = {
    "building": "建筑 建筑编号 建筑编码 建筑代码 建筑标识 建筑ID 项目编号 项目ID",
    "meter": "表号 表计 表计编号 仪表 仪表编号 电表号 电表编号 水表号 水表编号",
    "funcid": "功能号 功能码 功能编号",
    "data_type": "数据类型 点位类型 类型",
    "name": "名称 点位名称 表计名称 仪表名称 对象名称 节点名称 分项名称 租户名称 节日名称 基线名称 基准名称",
    "unit": "单位 计量单位",
    "collect_cycle": "采集周期 采集间隔 采样周期 采集周期(秒) 采集周期(s)",
    "grid": "分精度 时间粒度",
    "multiplier": "倍率 综合倍率 总倍率 倍率(倍)",
    "rollover": "翻表值 翻转值",
    "max_rate": "每小时最大用量",
    # 截止日期 and 结束日期 are left out: they usually name the last day that counts, and time_end is the day after.
    "time_begin": "开始时间 起始时间 生效时间 开始日期 起始日期 生效日期",
    "time_end": "结束时间 失效时间 失效日期",
    "pulse": "脉冲 是否脉冲",
    "stamp": "时标 时标位置",
    "min_completeness": "最低完整率",
    "thin": "抽稀",
    "keep_raw": "原始数据保留时长",
    "estimate": "估算时长",
    "time": "时间 换表时间",
    "old_final": "旧表止码 旧表止度 旧表底数 旧表读数",
    "new_initial": "新表起码 新表起度 新表底数 新表读数",
    "object_sign": "对象 对象编号 对象编码 对象标识",
    "model_sign": "模型 模型编号 模型编码 模型标识",
    "node_sign": "节点 节点编号 节点编码 节点标识 分项编号 分项编码",
    "tenant_sign": "租户 租户编号 租户编码 租户标识",
    "parent": "上级 上级节点 父节点",
    "item": "计费项 计费项目",
    "formula": "公式 计算公式",
    "members": "成员 成员条件",
    "ratio": "比例 分摊比例",
    "share_by": "分摊依据 分摊方式",
    "need_all_var_data": "要求数据齐全",
    "floor_area": "面积 建筑面积 面积(m2) 面积(平方米) 建筑面积(m2) 建筑面积(平方米)",
    "max_loss": "线损率上限 线损上限",
    "prepaid": "预付费",
    "by_readings": "按抄表计费",
    "total_area": "分摊总面积 可出租面积",
    "tariff": "电价方案 价格方案 计费方案 费率方案",
    "carrier": "能源类型 能源种类 能源品种",
    "charge": "费用名称 费用项",
    "kind": "类型 类别 费用类型",
    "price": "单价 价格 电价 单价(元) 价格(元) 电价(元)",
    "hours": "时段",
    "days": "星期 适用日",
    "months": "月份 适用月份",
    "tier_from": "阶梯起点 阶梯下限",
    "tier_period": "阶梯周期",
    "series": "价格序列",
    "window": "需量周期",
    "ratchet": "保底需量比例",
    "ratchet_periods": "保底需量期数",
    "peaks": "需量峰值个数",
    "capacity": "合同容量 合同需量",
    "applies_to": "计费基数",
    "carry_forward": "结转",
    "standard": "功率因数标准",
    "reactive": "无功点位",
    "date": "日期",
    "carbon": "碳排放因子 排放因子",
    "standard_coal": "折标煤系数 折标系数",
    "export_carbon": "上网减排因子 上网碳减排因子",
    "account": "账户 账号 户号 计费对象",
    "layer": "数据层",
    "last_day": "截止日期 截至日期 结束日期 终止日期",
    "quantity": "用量 电量 用电量 水量 用水量 气量 用气量 数量",
    "amount": "金额 账单金额 电费 水费 金额(元) 账单金额(元) 电费(元) 水费(元)",
    "tolerance": "容差 允许偏差",
    "temperature": "温度 室外温度 气温 温度点位",
    "drivers": "影响因素 相关变量 驱动因素",
    "value": "数值",
    "override": "覆盖",
    "author": "操作人",
    "reason": "原因",
    "serial": "serial_number serial_no 出厂编号 序列号",
    "old_serial": "旧表编号 旧表出厂编号",
    "new_serial": "新表编号 新表出厂编号",
    "address": "地址",
    "tax_id": "vat_id 税号 纳税人识别号",
    "tax_note": "税务说明",
    "tax": "tax_rate vat 税率",
    "period": "账期",
}
_WORDS: dict[str, dict[str, str]] = {
    "data_type": {
        DataType.ACC: "累计量 累积量 累计值 累积值 累计 累积 示数 表底",
        DataType.NET: "净累计量 净累积量",
        DataType.RESETTING: "清零累计量 日累计量",
        DataType.PREPAID: "预付费 预付费余额 余额",
        DataType.INTERVAL: "区间用量 区间量 时段用量",
        DataType.INST: "瞬时量 瞬时值 瞬时",
        DataType.INAC: "瞬时转累计 瞬时转累积",
        DataType.ACIN: "累计转瞬时 累积转瞬时",
        DataType.STEP: "阶跃量",
        DataType.ENUMV: "枚举量 枚举 单选枚举时序量",
        DataType.BOOLV: "布尔量 布尔 开关量 布尔时序量",
        DataType.TEXT: "文本 文本量",
    },
    "collect_cycle": {"pulse": "脉冲"},
    "stamp": {"start": "开始 起始", "end": "结束"},
    "tier_period": {"period": "账期", "month": "月 每月", "year": "年 每年"},
    "kind": {
        "energy": "电度 电度电费 电量电费",
        "surcharge": "附加 附加费",
        "tier": "阶梯",
        "demand": "需量 需量电费",
        "fixed": "固定 固定费用",
        "capacity": "容量 容量电费",
        "export": "上网 上网电费",
        "net_metering": "净计量",
        "percent": "百分比",
        "minimum": "最低消费",
        "power_factor": "力调电费 功率因数调整电费",
        "holiday": "节假日 假日 放假",
        "workday": "工作日 补班 调休上班",
        "reading": "读数",
        "usage": "用量",
        "set_aside": "剔除",
        "swap": "换表",
        "estimate": "估算",
    },
}
_DURATIONS = {"秒": "s", "分": "min", "分钟": "min", "小时": "h", "天": "d", "日": "d"}
_WEEKDAYS = dict(zip("一二三四五六日天", ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Sun"), strict=True))

_NUMBER = r"[-+]?[.,]?\d(?!\d{3}[-/.年]\d\d?[-/.月])"
_DATE = r"\d{4}[-/.年]\d|\d\d?[-/.]\d\d?[-/.]\d\d"
FIGURE_COLUMNS = {
    "multiplier": rf"(?!1(\.0*)?$){_NUMBER}",
    "ratio": _NUMBER,
    "rollover": _NUMBER,
    "max_rate": _NUMBER,
    "collect_cycle": _NUMBER,
    "floor_area": _NUMBER,
    "total_area": _NUMBER,
    "price": _NUMBER,
    "tier_from": _NUMBER,
    "carbon": _NUMBER,
    "standard_coal": _NUMBER,
    "export_carbon": _NUMBER,
    "quantity": _NUMBER,
    "amount": _NUMBER,
    "hours": r"\d",
    "months": r"\d",
    "time_begin": _DATE,
    "time_end": _DATE,
}
"""Columns that change a figure, and how a cell starts that would do so."""
_OTHER_NAMES = {
    "multiplier": (
        r".*(multipl|[倍陪][率律数]|变比|变流比).*|mult|scale|(scale|scaling)?factor"
        r"|[cpv]t|([cpv]t|transformer)?ratio"
    ),
    "ratio": r".*(分摊|分配)(比|系数).*",
    "time_begin": r"(valid|effective)from|timestart|(start|begin)(time|date)",
    "time_end": r"(valid|effective)(to|until)|end(time|date)|(截止|截至|终止|结束)(日期|时间)",
}
"""What people also call a column. These are not read as it: a CT ratio, for one, may be only part of the multiplier."""
_MISSPELT = 0.85
"""How alike two names are when about one letter in seven differs."""
_MISSPELT_CHINESE = 0.75
"""One character in four."""


@cache
def _spellings(column: str) -> list[str]:
    return [fold(name) for name in (column, *_COLUMNS.get(column, "").split())]


def column_of(header: str, known: Sequence[str]) -> str | None:
    """Which of a table's columns a header names, in English, in Chinese or in both.

    >>> [column_of(name, ["meter", "multiplier"]) for name in ("*表号", "倍率（Multiplier）", "单价")]
    ['meter', 'multiplier', None]
    """
    name = fold(header).strip("*")
    parts = set(re.split(r"[()/]", name)) - {""}
    for column in known:
        if name in (spellings := _spellings(column)) or (parts and parts <= set(spellings)):
            return column
    return None


def headers(column: str) -> list[str]:
    """The usual ways to write a column's name."""
    return [column, *_COLUMNS.get(column, "").split()]


def columns_of(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """A header row with our columns under our names. Of two names for one column, the second choice stays as it is.

    >>> columns_of(["类型", "数据类型", "名称", "Name"], ["data_type", "name"])
    ['类型', 'data_type', '名称', 'name']
    """
    found = [name.strip() for name in names]
    meant = [column_of(name, known) for name in names]
    for column in filter(None, dict.fromkeys(meant)):
        rank = {spelling: at for at, spelling in enumerate(_spellings(column))}
        ranks = {at: rank.get(fold(names[at]), len(rank)) for at, one in enumerate(meant) if one == column}
        for at in (at for at in ranks if ranks[at] == min(ranks.values())):
            found[at] = column
    return found


def misspelt(header: str, columns: Sequence[str]) -> str | None:
    """The column that a header would be but for a slip of the keys.

    >>> [misspelt(name, ["unit", "multiplier"]) for name in ("unti", "multipler", "unit_no")]
    ['unit', 'multiplier', None]
    """
    name, by_spelling = fold(header), {fold(column): column for column in columns}
    swapped = (name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1))
    close = [*get_close_matches(name, by_spelling, 1, _MISSPELT), *(one for one in swapped if one in by_spelling)]
    return by_spelling[close[0]] if close else None


def resembles(header: str, column: str) -> bool:
    """Whether a header that is not read as this column may well have been meant as it.

    >>> [resembles(name, "multiplier") for name in ("CT变比", "ct_ratio", "multiplier (x)", "power_factor", "备注倍率")]
    [True, True, True, False, False]
    """
    name = re.sub(r"\(.*\)|\[.*\]", "", fold(header))
    if is_remark(header) or not name:
        return False
    return bool(
        column_of(name, [column])
        or misspelt(name, [column])
        or re.fullmatch(_OTHER_NAMES.get(column, ""), name)
        or get_close_matches(name, _spellings(column)[1:], 1, _MISSPELT_CHINESE)
    )


def is_remark(header: str) -> bool:
    return fold(header).startswith(("note", "备注"))


def in_english(column: str, cell: str) -> str:
    """A cell of one of our columns, with its Chinese words as ours.

    >>> in_english("data_type", "累计量"), in_english("collect_cycle", "15分钟"), in_english("days", "周一至周五")
    ('Acc', '15min', 'Mon-Fri')
    """
    if cell.isascii():
        return cell
    text = unicodedata.normalize("NFKC", cell)
    for word, names in _WORDS.get(column, {}).items():
        if text in names.split():
            return str(word)
    if column in ("collect_cycle", "grid", "keep_raw", "estimate"):
        length = re.fullmatch(r"([\d.]+) *(\D+)", text)
        return length[1] + _DURATIONS[length[2]] if length and length[2] in _DURATIONS else cell
    if column in ("hours", "days", "months"):
        text = re.sub(r"(?:周|星期)([一二三四五六日天])", lambda day: _WEEKDAYS[day[1]], text)
        return re.sub(r"(?<=\d)(月份?|点|时)", "", re.sub("[至到—]", "-", text))
    return cell
