//! The statements about models. DataFusion's parser reads all others, and the query inside ours.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{self, DFParser, DFParserBuilder};
use datafusion::sql::sqlparser::ast::{self, Value};
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

pub(crate) enum Statement {
    Create { name: String, if_taken: IfTaken, options: Vec<(String, Setting)>, origin: Origin },
    Copy { name: String, path: String },
    Drop { name: String, if_exists: bool },
    Show,
    Other(Box<parser::Statement>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfTaken {
    Fail,
    Replace,
    Keep,
}

pub(crate) enum Origin {
    Query(Box<parser::Statement>),
    File(String),
}

/// An option's value.
pub(crate) enum Setting {
    One(String),
    List(Vec<String>),
    Query(Box<parser::Statement>),
}

/// All of `text` is parsed before any of it is run.
pub(crate) fn parse(ctx: &SessionContext, text: &str) -> Result<Vec<Statement>> {
    let config = ctx.copied_config();
    let options = &config.options().sql_parser;
    let dialect = dialect_from_str(options.dialect).unwrap_or_else(|| Box::new(GenericDialect));
    let inner = DFParserBuilder::new(text)
        .with_dialect(&*dialect)
        .with_recursion_limit(options.recursion_limit.get());
    let (mut reader, mut all) =
        (Reader { inner: inner.build()?, lowers: options.enable_ident_normalization }, Vec::new());
    loop {
        let mut is_parted = all.is_empty();
        while reader.tokens().consume_token(&Token::SemiColon) {
            is_parted = true;
        }
        match reader.tokens().peek_token() {
            end if end == Token::EOF => return Ok(all),
            other if !is_parted => return Ok(reader.tokens().expected("end of statement", other)?),
            _ => all.push(reader.statement()?),
        }
    }
}

/// Whether `text` ends with a semicolon that is in no string or comment.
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

struct Reader<'a> {
    inner: DFParser<'a>,
    /// Whether a name without quotes is in lower case.
    lowers: bool,
}

impl<'a> Reader<'a> {
    fn tokens(&mut self) -> &mut Parser<'a> {
        &mut self.inner.parser
    }

    fn is_at(&self, ahead: usize, word: &str) -> bool {
        let token = &self.inner.parser.peek_nth_token_ref(ahead).token;
        matches!(token, Token::Word(own) if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word))
    }

    /// Takes these words if they come next.
    fn takes(&mut self, words: &str) -> bool {
        let are_next = words.split(' ').enumerate().all(|(ahead, word)| self.is_at(ahead, word));
        words.split(' ').filter(|_| are_next).for_each(|_| self.inner.parser.advance_token());
        are_next
    }

    fn expected<T>(&mut self, what: &str) -> Result<T> {
        let found = self.tokens().peek_token();
        Ok(self.tokens().expected(what, found)?)
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.takes("CREATE OR REPLACE MODEL") {
            self.create(IfTaken::Replace)
        } else if self.takes("CREATE MODEL IF NOT EXISTS") {
            self.create(IfTaken::Keep)
        } else if self.takes("CREATE MODEL") {
            self.create(IfTaken::Fail)
        } else if self.takes("DROP MODEL") {
            Ok(Statement::Drop { if_exists: self.takes("IF EXISTS"), name: self.name()? })
        } else if self.takes("SHOW MODELS") {
            Ok(Statement::Show)
        // `COPY model TO` is about a table called `model`.
        } else if self.is_at(3, "TO") && self.takes("COPY MODEL") {
            let name = self.name()?;
            self.takes("TO");
            Ok(Statement::Copy { name, path: self.path()? })
        } else {
            Ok(Statement::Other(self.inner.parse_statement()?.into()))
        }
    }

    fn name(&mut self) -> Result<String> {
        if self.is_at(0, "OPTIONS") || self.is_at(0, "AS") || self.is_at(0, "FROM") {
            return self.expected("a name for the model");
        }
        let name = self.tokens().parse_identifier()?;
        Ok(if self.lowers && name.quote_style.is_none() {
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

    fn create(&mut self, if_taken: IfTaken) -> Result<Statement> {
        let (name, mut options) = (self.name()?, self.options()?);
        let origin = if self.takes("AS") {
            Origin::Query(self.query()?)
        } else if self.takes("FROM") {
            let path = self.path()?;
            options.extend(self.options()?);
            Origin::File(path)
        } else {
            return self.expected("OPTIONS (...), AS SELECT or FROM 'file'");
        };
        Ok(Statement::Create { name, if_taken, options, origin })
    }

    fn options(&mut self) -> Result<Vec<(String, Setting)>> {
        if !self.takes("OPTIONS") {
            return Ok(Vec::new());
        }
        self.tokens().expect_token(&Token::LParen)?;
        self.list(&Token::RParen, |reader| {
            let key = reader.inner.parse_option_key()?.to_ascii_lowercase();
            let _ = reader.tokens().consume_token(&Token::Eq);
            Ok((key, reader.setting()?))
        })
    }

    /// Items with commas between them, up to `end`.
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
        } else if self.is_at(0, "SELECT") || self.is_at(0, "WITH") {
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
