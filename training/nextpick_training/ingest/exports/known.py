"""The table of known exports. `description.py` explains its fields, and the first match is used."""

from nextpick_training.ingest.exports.description import (
    NO_COLUMN,
    EventExport,
    ItemExport,
    PackedLines,
    Siblings,
    Stock,
)
from nextpick_training.ingest.exports.templates import (
    cell,
    is_one_of,
    json_in,
    number,
    of_first_row,
)
from nextpick_training.ingest.raw_table import NESTED_MARKER

WITHOUT_APOSTROPHE = r"regexp_replace(this, '^''([-+=@\d])', '\1')"
"""Shops write an apostrophe before a cell that a spreadsheet would take for a number or formula."""

SHOPIFY_ORDERS = EventExport(
    name="Shopify orders",
    signature=("Name", "Lineitem sku|Lineitem name", "Lineitem quantity|Email|Created at"),
    siblings=Siblings(key="{Name}", shared_columns="(?!lineitem|vendor).*"),
    cells={
        "Lineitem sku": WITHOUT_APOSTROPHE,
        # An order that is cancelled before its refund is still `paid` or `pending`.
        "Financial Status": "if({Cancelled at} IS NULL, this, 'cancelled')",
    },
    roles={
        "user": "Customer ID|Email",
        "item": "Lineitem sku|Lineitem name",
        "time": "Created at",
        "value": "Lineitem quantity",
        "order": "Name",
        # `Device ID` is a shop's till, and would make all its walk-in customers one guest.
        "session": NO_COLUMN,
        "status": "Financial Status",
    },
    item_keys=(("sku", "Lineitem sku"), ("name", "Lineitem name")),
)

SHOPIFY_SKU = "Variant SKU|SKU"
SHOPIFY_TRACKER = "Variant Inventory Tracker|Inventory tracker"
SHOPIFY_QUANTITY = "Variant Inventory Qty|Inventory quantity"
SHOPIFY_POLICY = "Variant Inventory Policy|Continue selling when out of stock"
SHOPIFY_LINE_NAME = """
    concat_ws(' - ', {Title}, nullif(concat_ws(' / ',
        nullif({Option1 Value}, 'Default Title'), {Option2 Value}, {Option3 Value}), ''))
"""
"""A variant's name as an order gives it, such as `Oak tray - Small / Dark`."""

SHOPIFY_PRODUCTS = ItemExport(
    name="Shopify products",
    signature=("Handle|URL handle", "Title", "Variant SKU|Variant Price|Option1 Value|=URL handle"),
    # Each further picture of a product has a row that holds nothing else.
    is_no_item="{Title|Variant SKU|SKU|Option1 Value|Variant Price|Price} IS NULL",
    siblings=Siblings(
        key="{Handle|URL handle}",
        shared_columns=(
            r"(?!variant|option\dvalue|sku|barcode|.*price|costperitem|inventory|continueselling"
            r"|weight|.*mpn).*"
        ),
        is_later="({Title} IS NULL)",
    ),
    cells={
        f"{SHOPIFY_SKU}|Variant Barcode|Variant Barcodes|Barcode": WITHOUT_APOSTROPHE,
        # The picture in a later row is the product's next one, and not that variant's.
        "Image Src|Product image URL|Image Position|Image Alt Text": of_first_row("this"),
    },
    id_column=SHOPIFY_SKU,
    stand_in_id=SHOPIFY_LINE_NAME,
    keys={"sku": cell(SHOPIFY_SKU), "name": SHOPIFY_LINE_NAME},
    parent="{Handle|URL handle}",
    hidden_if=(
        is_one_of("Status", "draft", "archived", "unlisted"),
        is_one_of("Published|Published on online store", "false"),
    ),
    # A variant whose stock is not tracked has the quantity 0, and can be bought.
    stock=Stock(
        SHOPIFY_QUANTITY,
        is_sold_out=f"{number(SHOPIFY_QUANTITY)} <= 0",
        needs_stock=f"""
            ({cell(SHOPIFY_TRACKER)} IS NOT NULL OR NOT {{has:{SHOPIFY_TRACKER}}})
            AND NOT {is_one_of(SHOPIFY_POLICY, "continue", "true")}
        """,
    ),
    is_shop_catalogue=True,
)

# WooCommerce has no export of order lines. These are the names that its analytics tables and the
# plugins Advanced Order Export, WP All Export, WebToffee and Customer / Order / Coupon Export use.
WOO_ORDER = "Order ID|Order Number"
WOO_CUSTOMER = "Customer User ID|customer_user|customer_id|user_id"
WOO_EMAIL = "Email (Billing)|billing_email|Billing Email Address|customer_email"
WOO_PRODUCT = "line.product_id|line_items.product_id|item_product_id|Product ID"
WOO_VARIATION = "line.variation_id|line_items.variation_id|item_variation_id|Variation ID"
WOO_SKU = "line.sku|line_items.sku|item_sku|SKU|Product SKU"
WOO_NAME = "line.name|line_items.name|Item Name|Product Name"
WOO_QUANTITY = "line.quantity|line_items.quantity|Quantity (- Refund)|item_quantity|product_qty"

WOO_ORDERS = EventExport(
    name="WooCommerce orders",
    signature=(
        WOO_ORDER,
        "Email (Billing)|billing_email|Billing Email Address|Customer User ID|customer_user"
        "|Quantity (- Refund)|=line_item_1|item_product_id|product_qty|variation_id",
    ),
    # A line is `name:Oak tray|product_id:12|quantity:1`. It has a column of its own, or it ends
    # at a semicolon.
    packed=PackedLines(
        lines=r"""
            list_filter(coalesce(
                regexp_extract_all({line_items}, '(?:\\.|&\w+;|[^;])+'),
                {all:line_item_*|order_item_*}
            ), lambda text: text IS NOT NULL)
        """,
        columns={
            f"line.{key}": rf"regexp_extract(line, '(?:^|\|)_?{key}:([^|]*)', 1)"
            for key in ("product_id", "variation_id", "sku", "name", "quantity")
        },
    ),
    # An exporter may leave even the order's number blank in its later lines. A row that has an
    # event type is no such line, but an event outside any order.
    siblings=Siblings(
        key=f"""
            if({cell("event_type|event|event_name|action")} IS NULL,
                last({cell(WOO_ORDER)} IGNORE NULLS) OVER (ORDER BY rowid), {cell(WOO_ORDER)})
        """,
        shared_columns="(order(?!line|item)|customer|status).*|.*(billing|shipping).*",
    ),
    cells={
        # 0 stands for a guest, a deleted product, and a product without variations.
        f"{WOO_CUSTOMER}|{WOO_PRODUCT}|{WOO_VARIATION}": r"nullif(nullif(this, '0'), '0.0')",
        "Order Status|status": f"if({number('Quantity (- Refund)')} = 0, 'refunded', this)",
    },
    roles={
        "user": f"{WOO_CUSTOMER}|{WOO_EMAIL}",
        "item": f"{WOO_PRODUCT}|{WOO_SKU}|{WOO_NAME}",
        "time": "date_created_gmt|Order Date|date_created",
        "value": f"{WOO_QUANTITY}|Quantity",
        "order": WOO_ORDER,
        "status": "Order Status|status",
    },
    item_keys=(("id", WOO_VARIATION), ("sku", WOO_SKU), ("id", WOO_PRODUCT), ("name", WOO_NAME)),
)

WOO_COUNT = r"(-?\d+)" + "\N{MULTIPLICATION SIGN} "
"""Matches the quantity that stands before each name in the report's list of products."""

WOO_ORDERS_REPORT = EventExport(
    name="WooCommerce's orders report",
    signature=("=Order #", "=Product(s)"),
    packed=PackedLines(
        lines=rf"""
            split(regexp_replace({{=Product(s)}}, ', ({WOO_COUNT})', chr(10) || '\1', 'g'), chr(10))
        """,
        columns={
            "line.name": f"regexp_replace(line, '^''?{WOO_COUNT}', '')",
            "line.quantity": f"regexp_extract(line, '{WOO_COUNT}', 1)",
        },
    ),
    cells={"Customer": "nullif(this, 'Guest')"},
    roles={
        "user": "Customer",
        "item": "line.name",
        "time": "Date",
        "value": "line.quantity",
        "order": "=Order #",
        "status": "Status",
    },
    item_keys=(("name", "line.name"),),
)

WOO_VISIBILITY = "Visibility in catalog|Visibility in catalogue"
WOO_IS_UNPUBLISHED = is_one_of("Published", "-1", "0", "2", "false")
WOO_REFERENCE = "coalesce({SKU}, 'id:' || {ID})"
"""How the column `Parent` refers to a product."""

WOO_PRODUCTS = ItemExport(
    name="WooCommerce products",
    signature=("ID|SKU", "Name", f"{WOO_VISIBILITY}|=In stock?|=Regular price|=Is featured?"),
    siblings=Siblings(
        key=f"coalesce({{Parent}}, {WOO_REFERENCE})",
        shared_columns="name|(short)?description|categories|tags|brands|images",
        is_later="({Parent} IS NOT NULL)",
    ),
    cells={"Published|Stock|Position": WITHOUT_APOSTROPHE},
    id_column="ID|SKU",
    stand_in_id=WOO_REFERENCE,
    keys={"id": "{ID}", "sku": "{SKU}", "name": "{Name}"},
    parent=f"""
        CASE WHEN {{Parent}} IS NOT NULL
        THEN {of_first_row("if({Parent} IS NULL, {role:item}, {Parent})")} END
    """,
    hidden_if=(
        WOO_IS_UNPUBLISHED,
        of_first_row(f"{{Parent}} IS NULL AND {WOO_IS_UNPUBLISHED}"),
        of_first_row(is_one_of(WOO_VISIBILITY, "hidden", "search")),
        # A variable product has no price or stock of its own, so its variations stand for it.
        "{Parent} IS NULL AND count({Parent}) OVER siblings > 0",
    ),
    # A product that takes back orders has the value `backorder`.
    stock=Stock("In stock?", is_sold_out=is_one_of("In stock?", "0", "false")),
    is_shop_catalogue=True,
)

FEED_AVAILABILITY = "availability|=g:availability"
FEED_GROUP = "item_group_id|=g:item_group_id"

MERCHANT_FEED = ItemExport(
    name="a Google Merchant feed",
    signature=(
        "id|=g:id",
        f"{FEED_AVAILABILITY}|{FEED_GROUP}",
        f"link|image_link|=g:link|{FEED_GROUP}",
    ),
    id_column="id|=g:id",
    keys={"name": "{title|=g:title}"},
    parent=cell(FEED_GROUP),
    stock=Stock(
        FEED_AVAILABILITY,
        is_sold_out=is_one_of(FEED_AVAILABILITY, "out_of_stock", "out of stock", "discontinued"),
    ),
)

GA4_ITEM = "items.item_id|item_id|item.item_id|event_params.item_id"
GA4_ORDER = "ecommerce.transaction_id|transaction_id"

GA4_EVENTS = EventExport(
    name="Google Analytics 4 events",
    signature=("event_name", "user_pseudo_id", "event_timestamp|event_date"),
    cells={f"{GA4_ITEM}|{GA4_ORDER}": "nullif(this, '(not set)')"},
    roles={
        "user": "user_id|user_pseudo_id",
        "session": "user_pseudo_id",
        "item": GA4_ITEM,
        "time": "event_timestamp",
        "type": "event_name",
        "value": "items.quantity|quantity|item_quantity",
        "order": GA4_ORDER,
    },
    item_keys=(("id", GA4_ITEM), ("sku", GA4_ITEM)),
)

SEGMENT_PRODUCT = (
    "properties.products.product_id|products.product_id|properties.product_id|product_id"
    "|properties.products.id"
)
SEGMENT_SKU = "properties.products.sku|products.sku|properties.sku|sku"

SEGMENT_EVENTS = EventExport(
    name="Segment events",
    signature=(
        "anonymousId|properties.product_id|properties.products.product_id",
        "messageId|receivedAt|originalTimestamp|type",
    ),
    roles={
        "user": "userId|anonymousId",
        "session": "anonymousId",
        "item": f"{SEGMENT_PRODUCT}|{SEGMENT_SKU}",
        "time": "timestamp|originalTimestamp|receivedAt",
        "type": "event",
        "value": (
            "properties.products.quantity|products.quantity|properties.quantity|quantity"
            "|properties.rating|rating"
        ),
        "order": "properties.order_id|order_id",
    },
    item_keys=(("sku", SEGMENT_SKU), ("id", SEGMENT_PRODUCT)),
)

# A warehouse has a column for each kind of Snowplow entity and event. The enriched TSV has all the
# entities in the column `contexts`, and the event in `unstruct_event`.
SNOWPLOW_ENTITY = "contexts_com_snowplowanalytics_snowplow_ecommerce"
SNOWPLOW_EVENT = "unstruct_event_com_snowplowanalytics_snowplow"
SNOWPLOW_ENTITIES = f"""coalesce(
    json_extract({json_in(f"{SNOWPLOW_ENTITY}_KIND_*")}, '$[*]')::JSON[],
    [entity -> 'data' FOR entity IN json_extract({json_in("contexts.data")}, '$[*]')::JSON[]
        IF contains(entity ->> 'schema', 'snowplow.ecommerce/KIND/')]
)"""
SNOWPLOW_TRANSACTIONS = SNOWPLOW_ENTITIES.replace("KIND", "transaction")
SNOWPLOW_PRODUCT = f"product.id|{SNOWPLOW_ENTITY}_product_*.id"
SNOWPLOW_SKU = (
    f"ti_sku|unstruct_event.data.data.sku|{SNOWPLOW_EVENT}_add_to_cart_*.sku"
    f"|{SNOWPLOW_EVENT}_remove_from_cart_*.sku"
)

SNOWPLOW_EVENTS = EventExport(
    name="Snowplow events",
    signature=("derived_tstamp|collector_tstamp", "domain_userid|network_userid"),
    packed=PackedLines(
        lines=SNOWPLOW_ENTITIES.replace("KIND", "product"),
        columns={f"product.{key}": f"line ->> '{key}'" for key in ("id", "quantity")},
    ),
    cells={
        "transaction.id": f"{SNOWPLOW_TRANSACTIONS}[1] ->> 'transaction_id'",
        "event_name": f"""coalesce(
            {cell(f"{SNOWPLOW_EVENT}_ecommerce_snowplow_ecommerce_action_*.type")},
            if(this = 'snowplow_ecommerce_action', {{unstruct_event.data.data.type}}, NULL),
            {{se_action}}, this, {{event}}
        )""",
    },
    roles={
        "user": "user_id|domain_userid|network_userid",
        "session": "domain_userid|network_userid",
        "item": f"{SNOWPLOW_SKU}|{SNOWPLOW_PRODUCT}",
        "time": "derived_tstamp|collector_tstamp",
        "type": "event_name",
        "value": "ti_quantity|product.quantity|unstruct_event.data.data.quantity",
        "order": "ti_orderid|transaction.id",
    },
    item_keys=(("sku", SNOWPLOW_SKU), ("id", SNOWPLOW_PRODUCT), ("sku", SNOWPLOW_PRODUCT)),
)

PERSONALIZE_INTERACTIONS = EventExport(
    name="Amazon Personalize interactions",
    signature=("=USER_ID", "=ITEM_ID", "=TIMESTAMP"),
    roles={
        "user": "USER_ID",
        "item": "ITEM_ID",
        "time": "TIMESTAMP",
        "type": "EVENT_TYPE",
        "value": "EVENT_VALUE",
    },
)

PERSONALIZE_ITEMS = ItemExport(
    name="Amazon Personalize items",
    signature=("=ITEM_ID", "=CREATION_TIMESTAMP"),
    cells={"published_at": "coalesce(this, {CREATION_TIMESTAMP})"},
    id_column="ITEM_ID",
)

GORSE_TIME = r"""
    if({time_stamp} LIKE '0001-01-01%', NULL, regexp_replace({time_stamp}, '( [-+]\d+) \S+$', '\1'))
"""
"""Go writes a zone's name after its offset, and the year 1 for a time that was never set."""

GORSE_FEEDBACK = EventExport(
    name="Gorse feedback",
    signature=("feedback_type", "user_id", "item_id", "=time_stamp|=Timestamp"),
    cells={"time_stamp": GORSE_TIME},
    roles={"user": "user_id", "item": "item_id", "time": "time_stamp", "type": "feedback_type"},
)

GORSE_ITEMS = ItemExport(
    name="Gorse items",
    signature=("item_id", "is_hidden", "=time_stamp|=Timestamp"),
    cells={
        "time_stamp": GORSE_TIME,
        "published_at": f"coalesce(this, {GORSE_TIME})",
        "labels|categories": f"""
            if(json_type(try_cast(this AS JSON)) = 'ARRAY', '{NESTED_MARKER}' || this,
                nullif(this, 'null'))
        """,
    },
    id_column="item_id",
    hidden_if=(is_one_of("is_hidden", "true", "1"),),
)

EVENT_EXPORTS = (
    SHOPIFY_ORDERS,
    GA4_EVENTS,
    SNOWPLOW_EVENTS,
    SEGMENT_EVENTS,
    WOO_ORDERS,
    WOO_ORDERS_REPORT,
    GORSE_FEEDBACK,
    PERSONALIZE_INTERACTIONS,
)
ITEM_EXPORTS = (SHOPIFY_PRODUCTS, WOO_PRODUCTS, MERCHANT_FEED, GORSE_ITEMS, PERSONALIZE_ITEMS)
