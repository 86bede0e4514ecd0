//! The vector sets of Redis 8.

use super::prelude::*;

const MEMBER: Param = stored("member");
const ADD: &[Param] = &[
    KEY,
    array("values").documented("array<int|float|string>"),
    stored("element"),
    param("options", ParamKind::JsonItems, "array|null").or("null"),
];
const SIMILAR: &[Param] = &[KEY, param("member", ParamKind::VectorOrStored, "mixed"), options(SIMILAR_OPTIONS)];
const ADD_OPTIONS: &[Opt] = &[
    Opt::int("REDUCE").not_sent(),
    Opt::flag("FP32").not_sent(),
    Opt::flag("VALUES").not_sent(),
    Opt::flag("CAS"),
    Opt::flag("NOQUANT"),
    Opt::flag("Q8"),
    Opt::flag("BIN"),
    Opt::int("EF"),
    Opt::text("SETATTR"),
    Opt::int("M"),
];
const SIMILAR_OPTIONS: &[Opt] = &[
    Opt::flag("ELE").not_sent(),
    Opt::flag("FP32").not_sent(),
    Opt::flag("VALUES").not_sent(),
    Opt::flag("WITHSCORES").shaped(Scores),
    Opt::int("COUNT"),
    Opt::text("EPSILON"),
    Opt::int("EF"),
    Opt::text("FILTER"),
    Opt::int("FILTER-EF"),
    Opt::flag("TRUTH"),
    Opt::flag("NOTHREAD"),
];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    cmd("vAdd", ADD, Int, "Adds an element with its vector.").with(encode_add).or_raw(),
    cmd("vSim", SIMILAR, StoredList, "Lists the elements that are nearest to a vector or to an element.").with(encode_similar).returns("array<array-key, mixed>|false").or_raw(),
    cmd("vCard", &[KEY], Int, "Counts the elements of a vector set."),
    cmd("vDim", &[KEY], Int, "Gives the dimension of a set's vectors."),
    cmd("vInfo", &[KEY], Record, "Describes a vector set."),
    cmd("vIsMember", &[KEY, MEMBER], Bool, "Tells whether an element is in a vector set."),
    cmd("vEmb", &[KEY, MEMBER, flag("raw", "RAW")], Embedding, "Gives an element's vector.").or_raw(),
    cmd("vLinks", &[KEY, MEMBER, flag("withscores", "WITHSCORES")], StoredList, "Lists an element's neighbours in each layer.").with(encode_links).returns("list<array<array-key, mixed>>|false").or_raw(),
    cmd("vRandMember", &[KEY, int("count").or("0").shaped(StoredList)], Stored, "Gives random elements."),
    cmd("vRange", &[KEY, text("min"), text("max"), int("count").or("-1")], StoredList, "Lists the elements in a range of names."),
    cmd("vRem", &[KEY, MEMBER], Int, "Removes an element from a vector set."),
    cmd("vSetAttr", &[KEY, MEMBER, param("attributes", ParamKind::Json, "array|string")], Int, "Sets an element's attributes, given as an array or as JSON."),
    cmd("vGetAttr", &[KEY, MEMBER, boolean("decode").or("true")], Json, "Gives an element's attributes, as an array or as JSON.").with(encode_get_attributes),
];

fn is_set(options: &Value<'_>, name: &str) -> bool {
    find(options, name).is_some_and(Value::truthy)
}

/// Writes `key [REDUCE dimension] vector element [options]`.
fn encode_add(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    let options = &arguments[3];
    encoder.params(..1, arguments)?;
    if let Some(dimension) = find(options, "REDUCE") {
        encoder.word("REDUCE").text(dimension)?;
    }
    encode_vector(encoder, &arguments[1], options)?;
    encoder.text(&arguments[2])?.options(ADD_OPTIONS, options)
}

/// Writes VSIM. Unless an option says otherwise, an array of numbers is a vector and anything else is an element.
fn encode_similar(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    let options = &arguments[2];
    let is_number = |item: &Value<'_>| matches!(item, Value::Int(_) | Value::Float(_));
    let wants_vector = is_set(options, "FP32") || is_set(options, "VALUES");
    let wants_element = is_set(options, "ELE");
    encoder.params(..1, arguments)?;
    match (arguments[1].get("vector"), arguments[1].get("element")) {
        (Some(vector), _) if wants_vector || (!wants_element && vector.items().all(is_number)) => {
            encode_vector(encoder, vector, options)?;
        }
        _ if wants_vector => return Err(Error::value("with FP32 or VALUES, $member must be an array of numbers")),
        (_, Some(element)) => {
            encoder.word("ELE").text(element)?;
        }
        (_, None) => return Err(Error::value("$member is no array of numbers; a serializer could make it an element")),
    }
    encoder.params(2.., arguments)?;
    Ok(())
}

/// Writes a vector as one string of 32-bit floats, or with the option VALUES as one argument for each number.
fn encode_vector(encoder: &mut Encoder<'_>, vector: &Value<'_>, options: &Value<'_>) -> Result<()> {
    let numbers: Option<Vec<f64>> = vector.items().map(Value::float).collect();
    let Some(numbers) = numbers.filter(|numbers| !numbers.is_empty()) else {
        return Err(Error::value("a vector must be an array of at least one number"));
    };
    if is_set(options, "VALUES") {
        encoder.word("VALUES").int(numbers.len() as i64);
        for number in numbers {
            encoder.text(&Value::Float(number))?;
        }
    } else {
        let bytes: Vec<u8> = numbers.into_iter().flat_map(|number| (number as f32).to_le_bytes()).collect();
        encoder.word("FP32").bytes(&bytes);
    }
    Ok(())
}

fn encode_links(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    if arguments[2].truthy() {
        encoder.shape(ScoresByLayer);
    }
    encoder.params(.., arguments)?;
    Ok(())
}

fn encode_get_attributes(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    if arguments[2] == Value::Bool(false) {
        encoder.shape(Text);
    }
    encoder.params(..2, arguments)?;
    Ok(())
}
