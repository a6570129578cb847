//! Deciding how each column is encoded, from its role and the kind of its values.

use std::sync::Arc;

use super::{Roles, classifies};
use crate::base::check::ValueCheck;
use crate::ingest::{
    ColumnSpec, Dictionary, DictionaryLimit, Encoder, Input, Kind, PrecisionCheck, Quantity,
};
use crate::loss::objective::Objective;
use crate::runtime::Context;
use crate::{Params, Result};

impl Roles {
    /// Makes the encoder of `columns`, once their kinds are known. `objective` is the result of [`Self::objective`].
    pub fn encoder(
        &self,
        context: &Context,
        input: &Input,
        columns: &[String],
        objective: Option<Objective>,
        params: &Params,
    ) -> Result<Encoder> {
        let limit = DictionaryLimit::new(context, params.max_categories);
        let mut specs = Vec::new();
        for name in columns.iter().filter(|&name| Some(name) != self.group.as_ref()) {
            specs.push(self.column_spec(context, input, name, objective, params, &limit)?);
        }
        if let Some(name) = &self.group {
            specs.extend(ColumnSpec::for_group_ids(name));
        }
        Ok(Encoder::new(specs))
    }

    /// Says how to encode one column that is not the group's.
    fn column_spec(
        &self,
        context: &Context,
        input: &Input,
        name: &String,
        objective: Option<Objective>,
        params: &Params,
        limit: &DictionaryLimit,
    ) -> Result<ColumnSpec> {
        let column = input.usable_column("feature", name)?;
        if Some(name) == self.weight.as_ref() {
            return Ok(ColumnSpec::checked(name, ValueCheck::weight()));
        }
        if self.is_exposure && self.base_margin.contains(name) {
            return Ok(ColumnSpec::for_exposures(name, 0.0));
        }
        if let Some(categories) = self.ordered.get(name) {
            let dictionary = Some(Arc::new(Dictionary::closed(categories)));
            let quantity = Quantity::of(column.kind(true)?);
            return Ok(ColumnSpec {
                dictionary,
                is_ordered: true,
                quantity,
                missing: self.missing,
                ..ColumnSpec::new(name)
            });
        }
        if self.base_margin.contains(name) {
            return Ok(ColumnSpec::checked(name, ValueCheck::base_margin()));
        }
        let is_label = self.is_label(name);
        let is_forced = self.is_categorical(name);
        let kind = column.kind(is_forced)?;
        // Booleans are the two classes of a single label. Several boolean labels are read as numbers.
        let is_class_label = is_label && self.labels.len() == 1 && objective.is_none_or(classifies);
        let as_categories = is_forced || kind == Kind::Text || (is_class_label && kind == Kind::Boolean);
        if let Some(remark) = column.remark(as_categories).filter(|_| !is_forced) {
            context.note(&remark);
        }

        let mut spec =
            ColumnSpec { quantity: Quantity::of(kind), clock: column.clock(), ..ColumnSpec::new(name) };
        if as_categories {
            let limit = (!is_label).then(|| limit.clone());
            spec.dictionary = Some(Arc::new(Dictionary::open(&context.store, column.category_kind(), limit)));
        }
        if is_label {
            spec.check = Some(match objective {
                Some(objective) if !as_categories => self.label_check(name, objective, params),
                _ => ValueCheck::class(),
            });
        } else {
            spec.missing = self.missing;
            // Features are stored in 32 bits, so wider numbers are watched for values that this would merge.
            if !as_categories && PrecisionCheck::is_needed(column.field.data_type()) {
                spec.observer = Some(Arc::new(PrecisionCheck::default()));
            }
        }
        Ok(spec)
    }

    /// The check of the values of a numeric label.
    fn label_check(&self, label: &str, objective: Objective, params: &Params) -> ValueCheck {
        // Only the bounds of a time are checked differently: 0 is the lower bound, and 1 the upper.
        let bound = usize::from(label != self.labels[0]);
        objective.label_check(
            bound,
            params.num_class.filter(|&classes| classes > 0),
            &params.eval_metric,
            params.rank_options(),
            params.scale_pos_weight,
        )
    }
}
