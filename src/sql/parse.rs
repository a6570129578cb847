//! Parsing the statements about models. DataFusion's parser reads every other statement, and the queries inside these.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{self, DFParser, DFParserBuilder};
use datafusion::sql::sqlparser::ast::{self, Value};
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

/// A parsed statement.
pub(crate) enum Statement {
    /// `CREATE MODEL`, in any of its forms.
    Create { name: String, on_conflict: OnConflict, options: Vec<(String, Setting)>, origin: Origin },
    /// `COPY MODEL name TO 'path'`.
    Copy { name: String, path: String },
    /// `DROP MODEL [IF EXISTS] name`.
    Drop { name: String, if_exists: bool },
    /// `SHOW MODELS`.
    Show,
    /// One of DataFusion's own statements.
    Other(Box<parser::Statement>),
}

/// What `CREATE MODEL` does if a model already has the name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnConflict {
    Fail,
    /// `CREATE OR REPLACE MODEL`.
    Replace,
    /// `CREATE MODEL IF NOT EXISTS`.
    Keep,
}

/// Where a new model comes from.
pub(crate) enum Origin {
    /// `AS SELECT ...`: the model is trained on the query's rows.
    Query(Box<parser::Statement>),
    /// `PARTITION BY a, b AS SELECT ...`: a model is trained on each partition of the query's rows.
    Partitions(Vec<String>, Box<parser::Statement>),
    /// `FROM 'path'`: the model is loaded from a file.
    File(String),
}

/// The value of an entry in `OPTIONS (...)`.
pub(crate) enum Setting {
    One(String),
    List(Vec<String>),
    Query(Box<parser::Statement>),
}

/// Parses all the statements in `text`, so that a syntax error is found before any of them runs.
pub(crate) fn parse(ctx: &SessionContext, text: &str) -> Result<Vec<Statement>> {
    let config = ctx.copied_config();
    let options = &config.options().sql_parser;
    let dialect = dialect_from_str(options.dialect).unwrap_or_else(|| Box::new(GenericDialect));
    let inner = DFParserBuilder::new(text)
        .with_dialect(&*dialect)
        .with_recursion_limit(options.recursion_limit.get())
        .build()?;
    let mut parser = ModelParser { inner, lowercases_names: options.enable_ident_normalization };
    let mut statements = Vec::new();
    loop {
        let mut may_start_statement = statements.is_empty();
        while parser.tokens().consume_token(&Token::SemiColon) {
            may_start_statement = true;
        }
        if parser.tokens().peek_token() == Token::EOF {
            return Ok(statements);
        }
        if !may_start_statement {
            return parser.expected("end of statement");
        }
        statements.push(parser.statement()?);
    }
}

/// Parses one query, which can change nothing.
pub(super) fn parse_query(ctx: &SessionContext, text: &str) -> Result<parser::Statement> {
    fn only_reads(body: &ast::SetExpr) -> bool {
        match body {
            ast::SetExpr::Select(select) => select.into.is_none(),
            ast::SetExpr::Query(query) => only_reads(&query.body),
            other => matches!(other, ast::SetExpr::SetOperation { .. } | ast::SetExpr::Values(_)),
        }
    }
    if let Ok([Statement::Other(statement)]) = <[_; 1]>::try_from(parse(ctx, text)?)
        && let parser::Statement::Statement(inner) = &*statement
        && matches!(&**inner, ast::Statement::Query(query) if only_reads(&query.body))
    {
        return Ok(*statement);
    }
    Err(error!(Usage, "the rows must be those of one query; give a single `SELECT`").into())
}

/// Whether the interactive shell can run `text` without waiting for more lines. That is so if the text is blank, ends with
/// a semicolon outside any string or comment, or has a mistake that more lines cannot mend.
#[cfg(feature = "cli")]
pub(crate) fn is_complete(text: &str) -> bool {
    let tokens = datafusion::sql::sqlparser::tokenizer::Tokenizer::new(&GenericDialect, text).tokenize();
    match tokens {
        Ok(tokens) => tokens
            .iter()
            .rfind(|token| !matches!(token, Token::Whitespace(_)))
            .is_none_or(|last| *last == Token::SemiColon),
        Err(cause) => !["Unterminated", "EOF"].iter().any(|words| cause.message.contains(words)),
    }
}

/// A recursive-descent parser that extends DataFusion's. Each method reads the piece of syntax that it is named for.
struct ModelParser<'a> {
    inner: DFParser<'a>,
    /// Whether a name without quotes is converted to lower case.
    lowercases_names: bool,
}

impl<'a> ModelParser<'a> {
    fn tokens(&mut self) -> &mut Parser<'a> {
        &mut self.inner.parser
    }

    /// Whether the token that is `ahead` places from the next one is this keyword.
    fn is_keyword(&self, ahead: usize, keyword: &str) -> bool {
        let token = &self.inner.parser.peek_nth_token_ref(ahead).token;
        matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
    }

    /// Consumes a phrase of keywords if all of it comes next, and returns whether it did.
    fn consume(&mut self, phrase: &str) -> bool {
        let is_next = phrase.split(' ').enumerate().all(|(ahead, keyword)| self.is_keyword(ahead, keyword));
        if is_next {
            for _ in phrase.split(' ') {
                self.tokens().advance_token();
            }
        }
        is_next
    }

    /// Fails with a syntax error at the next token.
    fn expected<T>(&mut self, what: &str) -> Result<T> {
        let found = self.tokens().peek_token();
        Ok(self.tokens().expected(what, found)?)
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.consume("CREATE OR REPLACE MODEL") {
            self.create(OnConflict::Replace)
        } else if self.consume("CREATE MODEL IF NOT EXISTS") {
            self.create(OnConflict::Keep)
        } else if self.consume("CREATE MODEL") {
            self.create(OnConflict::Fail)
        } else if self.consume("DROP MODEL") {
            Ok(Statement::Drop { if_exists: self.consume("IF EXISTS"), name: self.name()? })
        } else if self.consume("SHOW MODELS") {
            Ok(Statement::Show)
        // The check for `TO` leaves `COPY model TO ...` to DataFusion, since that copies a table called `model`.
        } else if self.is_keyword(3, "TO") && self.consume("COPY MODEL") {
            let name = self.name()?;
            self.consume("TO");
            Ok(Statement::Copy { name, path: self.path()? })
        } else {
            Ok(Statement::Other(self.inner.parse_statement()?.into()))
        }
    }

    fn name(&mut self) -> Result<String> {
        if ["OPTIONS", "AS", "FROM", "PARTITION"].iter().any(|keyword| self.is_keyword(0, keyword)) {
            return self.expected("a name for the model");
        }
        self.identifier()
    }

    fn identifier(&mut self) -> Result<String> {
        let name = self.tokens().parse_identifier()?;
        Ok(if self.lowercases_names && name.quote_style.is_none() {
            name.value.to_ascii_lowercase()
        } else {
            name.value
        })
    }

    fn path(&mut self) -> Result<String> {
        match self.tokens().peek_token().token {
            Token::SingleQuotedString(_) => Ok(self.tokens().parse_literal_string()?),
            _ => self.expected("a file's name in single quotes"),
        }
    }

    fn query(&mut self) -> Result<Box<parser::Statement>> {
        Ok(parser::Statement::Statement(ast::Statement::Query(self.tokens().parse_query()?).into()).into())
    }

    fn create(&mut self, on_conflict: OnConflict) -> Result<Statement> {
        let name = self.name()?;
        let mut options = self.options()?;
        let origin = if self.consume("PARTITION BY") {
            let mut columns = vec![self.identifier()?];
            while self.tokens().consume_token(&Token::Comma) {
                columns.push(self.identifier()?);
            }
            options.extend(self.options()?);
            if !self.consume("AS") {
                return self.expected("AS SELECT");
            }
            Origin::Partitions(columns, self.query()?)
        } else if self.consume("AS") {
            Origin::Query(self.query()?)
        } else if self.consume("FROM") {
            let path = self.path()?;
            options.extend(self.options()?);
            Origin::File(path)
        } else {
            return self.expected("OPTIONS (...), AS SELECT or FROM 'file'");
        };
        Ok(Statement::Create { name, on_conflict, options, origin })
    }

    fn options(&mut self) -> Result<Vec<(String, Setting)>> {
        if !self.consume("OPTIONS") {
            return Ok(Vec::new());
        }
        self.tokens().expect_token(&Token::LParen)?;
        self.list(&Token::RParen, |parser| {
            let key = parser.inner.parse_option_key()?.to_ascii_lowercase();
            // The equals sign is optional.
            let _ = parser.tokens().consume_token(&Token::Eq);
            Ok((key, parser.setting()?))
        })
    }

    /// Reads items that are separated by commas, up to and including the token `end`.
    fn list<T>(&mut self, end: &Token, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.tokens().consume_token(end) {
            items.push(item(self)?);
            if !self.tokens().consume_token(&Token::Comma) && self.tokens().peek_token() != *end {
                return self.expected(&format!("',' or '{end}'"));
            }
        }
        Ok(items)
    }

    fn setting(&mut self) -> Result<Setting> {
        if self.tokens().consume_token(&Token::LBracket) {
            self.list(&Token::RBracket, Self::value).map(Setting::List)
        } else if !self.tokens().consume_token(&Token::LParen) {
            self.value().map(Setting::One)
        } else if self.is_keyword(0, "SELECT") || self.is_keyword(0, "WITH") {
            let query = self.query()?;
            self.tokens().expect_token(&Token::RParen)?;
            Ok(Setting::Query(query))
        } else {
            self.list(&Token::RParen, Self::value).map(Setting::List)
        }
    }

    fn value(&mut self) -> Result<String> {
        let sign = if self.tokens().consume_token(&Token::Minus) { "-" } else { "" };
        Ok(match self.inner.parse_option_value()? {
            Value::Number(digits, _) => format!("{sign}{digits}"),
            other => format!("{sign}{}", other.into_string().unwrap_or_default()),
        })
    }
}
