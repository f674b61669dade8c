//! Reading objects whose fields may be absent, null or of the wrong type.

use serde_json::Value;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// A string, unless it is empty, which to Kubernetes means absent.
pub fn given(text: &Value) -> Option<&str> {
    text.as_str().filter(|text| !text.is_empty())
}

pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).iter().find(|item| item["name"] == name)
}

/// A whole number, which kubectl also takes in the form `30.0`.
pub fn whole(number: &Value) -> Option<u64> {
    number.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}

/// Whether the value is null or empty, as a chart renders what is not set.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}
