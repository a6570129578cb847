//! A self-contained HTML page about a model.
//!
//! The model is embedded as JSON, and `page.js` only sets text from it. So a name in the model cannot inject markup.

use serde_json::{Map, Value, json};

use crate::base::feature::Feature;
use crate::ingest::columns::time;
use crate::model::predict::output_suffixes;
use crate::model::{Model, Node, Split, SplitCondition, Tree};

impl Model {
    /// An HTML page with the summary, the learning curves, the importances and every tree. The page fetches nothing.
    pub fn to_html(&self) -> String {
        let mut page = format!(
            include_str!("page.html"),
            style = [super::BASE_STYLE, include_str!("page.css")].concat(),
            script = include_str!("page.js"),
            about = json_element("about", &self.overview_json()),
        );
        // Each tree has an element of its own, so that the page parses a tree only when it shows it.
        for tree in &self.trees {
            page += &json_element("tree", &tree_json(tree, &self.features));
        }
        page
    }

    /// Everything on the page apart from the trees. Only the features that some split uses are included.
    fn overview_json(&self) -> Value {
        let mut importances = Vec::new();
        let mut features = Map::new();
        for (index, (importance, feature)) in self.importance().into_iter().zip(&self.features).enumerate() {
            if importance.weight > 0 {
                importances.push(importance);
                features.insert(
                    index.to_string(),
                    json!({"name": feature.name, "categories": feature.categories()}),
                );
            }
        }
        json!({
            "facts": self.summary_lines(),
            "curves": self.metrics(),
            "best": self.best_rounds(),
            "importance": importances,
            "features": features,
            "outputs": Vec::from_iter(output_suffixes(self).iter().map(|suffix| suffix.strip_prefix('_'))),
            "starts": Vec::from_iter((0..=self.rounds()).map(|round| self.first_tree(round))),
        })
    }
}

/// Embeds JSON in a `script` element. A `<` can occur only within a JSON string, where it is escaped, so nothing in the
/// data can end the element.
fn json_element(class: &str, json: &Value) -> String {
    let json = json.to_string().replace('<', "\\u003c");
    format!("<script type=\"application/json\" class=\"{class}\">{json}</script>\n")
}

/// A tree's nodes as `page.js` reads them. A leaf is `[cover, values]`. A split is
/// `[cover, feature, condition, left child, whether missing values go right, gain]`.
fn tree_json(tree: &Tree, features: &[Feature]) -> Value {
    let node_json = |(id, node): (usize, &Node)| match &node.split {
        None => json!([number(node.cover), Vec::from_iter(tree.values_of(id).iter().copied().map(number))]),
        Some(split) => {
            let condition = condition_json(split, &features[split.feature as usize]);
            let missing_goes_right = u8::from(!split.default_left);
            json!([
                number(node.cover),
                split.feature,
                condition,
                split.left,
                missing_goes_right,
                number(split.gain)
            ])
        }
    };
    let nodes: Vec<Value> = tree.nodes.iter().enumerate().map(node_json).collect();
    json!({"output": tree.output, "nodes": nodes})
}

/// A split's threshold as a number, or as text if it is a time or infinite; or else its list of category codes.
fn condition_json(split: &Split, feature: &Feature) -> Value {
    match &split.condition {
        SplitCondition::LessThan(seconds) if let Some(clock) = feature.kind.clock() => {
            json!(time::format_time(f64::from(*seconds), clock))
        }
        SplitCondition::LessThan(threshold) if threshold.is_finite() => number(*threshold),
        SplitCondition::LessThan(threshold) => json!(if *threshold < 0.0 { "−∞" } else { "∞" }),
        SplitCondition::NotIn(codes) => json!(codes),
    }
}

/// Converts a float by way of its shortest text. Widening it to `f64` directly would show 17 digits.
fn number(float: f32) -> Value {
    Value::from(float.to_string().parse::<f64>().ok())
}
